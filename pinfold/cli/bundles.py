"""`pinfold export` and `verify`."""
