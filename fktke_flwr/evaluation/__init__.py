"""Metrics, results.json, and answers as named fields."""
