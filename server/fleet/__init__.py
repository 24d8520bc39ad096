"""The nodes that a Strategy talks to, simulated or real."""
