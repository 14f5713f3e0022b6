"""Tables, federation folders, the label set and partitions."""
