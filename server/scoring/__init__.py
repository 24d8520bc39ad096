"""Scoring a model: during a run, on its clients, or afterwards."""
