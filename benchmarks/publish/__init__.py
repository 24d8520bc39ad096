"""What the docs and the package show of the stored results: tables, plots and the bundled speech."""
