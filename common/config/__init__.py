"""The settings of a run: their schema, and reading them from presets, files and overrides."""
