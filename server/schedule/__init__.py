"""Who trains when, on which task, and when the server steps."""
