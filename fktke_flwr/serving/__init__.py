"""Answers for other programs: over HTTP, and in batches on Ray."""
