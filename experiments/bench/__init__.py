"""The figures of docs/performance.md, each beside its baseline and its target."""
