"""Invitations, and what the gateway remembers of its callers."""
