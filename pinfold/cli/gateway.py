"""`pinfold serve` and `invite`."""
