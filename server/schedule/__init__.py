"""Who trains in a round, and on which task."""
