"""Metrics, results.json and the audit log."""
