"""The SuperLink in the server's process. No other part of the server touches Flower's private modules."""
