"""Task models, their local training and their confidence."""
