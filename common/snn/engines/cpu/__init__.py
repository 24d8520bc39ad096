"""The default CPU engine. `snn/reference.py` is its specification."""
