"""What differs between a plain, a centralised and a private run. Each of them replaces a few of a regime's parts."""
