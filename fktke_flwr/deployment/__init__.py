"""A federation between organisations: a coordinator, and sites on SuperNodes of their own."""
