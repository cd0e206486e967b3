"""`pinfold rotate`."""
