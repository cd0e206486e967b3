"""Example systems, written against the public API alone."""
