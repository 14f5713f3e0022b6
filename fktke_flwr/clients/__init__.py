"""One NumPyClient for each method."""
