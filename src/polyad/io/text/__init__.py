"""Documents and sequences."""
