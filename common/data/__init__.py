"""Samples and labels: reading them, and dealing them out to clients."""
