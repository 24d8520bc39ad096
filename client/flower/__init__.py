"""Our SuperNode. No other part of the client touches Flower's private modules."""
