"""Finding and removing content."""
