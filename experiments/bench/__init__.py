"""The figures of docs/results.md, each beside its baseline and its target."""
