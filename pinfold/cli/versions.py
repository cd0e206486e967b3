"""`pinfold constitution shadow`, `promote`, `history`, `diff` and `rollback`."""
