"""From replies to the next model: the checks, the server's optimiser, and settling."""
