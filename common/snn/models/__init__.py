"""The built-in networks as descriptions, and the way from a spec to its network. A description needs no torch."""
