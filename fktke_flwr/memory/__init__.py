"""What a client was told, the traces that follow from it, and their activation."""
