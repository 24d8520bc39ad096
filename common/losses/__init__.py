"""The losses, the bottleneck, and a network with its loss."""
