"""A client, a baseline or an export as one object that answers."""
