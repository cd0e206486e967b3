"""A word from a fixed list, as people type it."""

from pydantic import BeforeValidator

IN_ANY_CASE = BeforeValidator(lambda typed: typed.strip().lower() if isinstance(typed, str) else typed)
