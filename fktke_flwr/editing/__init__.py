"""The editor, its training, and prompt injection."""
