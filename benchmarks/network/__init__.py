"""Real servers and devices: their time, bytes and memory, and the faults that they survive."""
