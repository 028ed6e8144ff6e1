"""Proofs of uniqueness and of non-uniqueness, and measures of stability. All run on the host."""
