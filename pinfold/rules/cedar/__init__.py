"""The Cedar half of a constitution: checked at activation, and asked about each request."""
