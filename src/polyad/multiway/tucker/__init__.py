"""Tucker: a small core, times a few directions of each mode."""
