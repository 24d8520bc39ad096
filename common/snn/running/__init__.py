"""A pass through a network, whole or step by step, and what may watch it."""
