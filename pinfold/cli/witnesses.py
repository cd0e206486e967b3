"""`pinfold witness` and `witnesses`."""
