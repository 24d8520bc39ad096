"""The built-in ways to make an update smaller. Each is written as a user's codec is."""
