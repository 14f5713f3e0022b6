"""Benchmarks, and the experiments behind the tables in the docs."""
