"""What is measured of a model: accuracy, calibration, quality under shift, and energy."""
