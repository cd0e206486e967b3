"""`pinfold constitution test` and `replay`."""
