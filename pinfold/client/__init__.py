"""Starts, awaits and cancels runs from a program of the user's."""
