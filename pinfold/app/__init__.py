"""What a user declares, and the protocols that adapters and gates implement."""
