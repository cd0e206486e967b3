"""The vendors of --remote, with a constitution of their own."""
