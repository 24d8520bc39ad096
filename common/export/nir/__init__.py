"""A model as a NIR file."""
