"""Whether a model works in its role, and reads the language of the texts."""
