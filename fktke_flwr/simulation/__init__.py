"""A federation on one machine or a Ray cluster, and comparisons and audits of it."""
