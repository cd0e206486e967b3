"""A support desk behind FastAPI, twice: as it was written (plain.py), and governed (app.py)."""
