"""FKT-KE's NumPyClient, and what the clients of all methods share."""
