"""The editor: its networks, their training, and prompt injection."""
