"""`pinfold console` and `login`."""
