"""Flower's simulation on Ray, in a supervised process."""
