"""Runs an app on Temporal: the worker, its wake-ups and the embedded server."""
