"""`pinfold key` and `checkpoint`."""
