"""What Pinfold serves over HTTP."""
