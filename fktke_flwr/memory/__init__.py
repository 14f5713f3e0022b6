"""A client's claims and traces: their screening, pooling, activation and store."""
