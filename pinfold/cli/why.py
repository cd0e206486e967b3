"""`pinfold why`."""
