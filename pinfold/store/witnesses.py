"""Witnesses, and their cosignatures."""
