"""The crew again, where only two checkers' signatures can say that a brief's citations are verified."""
