"""What lies inside a sensor's table: how it is written, what each column is, and where its recordings break."""
