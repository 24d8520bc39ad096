"""What the presets and methods score."""
