"""Local training, and the measurements that a server may ask for in its place."""
