"""`pinfold erase`."""
