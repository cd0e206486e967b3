"""Tells why something happened, from the log and what is kept beside it."""
