"""The clients of the methods that FKT-KE is compared with, in one file for each method."""
