"""Certificates, keys and the roster of devices."""
