"""Trying a constitution before it binds: on the log, beside the live one, and on cases."""
