"""Spiking layers in plain PyTorch: the specification, the tests' oracle, and the fallback."""
