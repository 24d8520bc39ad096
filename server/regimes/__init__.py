"""What differs between a plain, a centralised and a private run. The round asks its regime."""
