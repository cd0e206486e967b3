"""`pinfold join` and `host`."""
