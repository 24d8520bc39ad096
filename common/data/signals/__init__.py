"""Series, audio and events: one reader for each kind, and what they share."""
