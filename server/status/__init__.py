"""A run and its devices as an operator sees them: status.json, `fedspike status` and Prometheus."""
