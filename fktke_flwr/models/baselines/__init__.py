"""The networks that the baselines train, and how those are stored."""
