"""Measurements behind the docs. Run each from the repository's root, as in: python -m benchmarks.speed.step"""
