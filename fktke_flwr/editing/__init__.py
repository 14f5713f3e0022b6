"""The editor: its networks, their training, and how they are kept."""
