"""A run's life on the disk: opening, resuming, its folder, and reading it back."""
