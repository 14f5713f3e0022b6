"""Starting and ending Flower's and Ray's processes."""
