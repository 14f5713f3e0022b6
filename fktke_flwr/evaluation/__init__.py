"""The metrics, results.json and the report."""
