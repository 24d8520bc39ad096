"""Changes to an update on its way up, and what undoes them. `order.py` lists them, and `stage.py` says what one is."""
