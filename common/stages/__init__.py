"""Changes to an update on its way up, and what undoes them: noise, privacy, attacks and compression."""
