"""Files that users keep, and writing them safely."""
