"""Many runs from one file: planning them, running them side by side, and their tables."""
