"""Tables in, federation folders, the label set and partitions. Private."""
