"""Signed documents, keys, canonical bytes and errors. No I/O."""
