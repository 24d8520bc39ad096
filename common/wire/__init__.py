"""What crosses between a server and its clients."""
