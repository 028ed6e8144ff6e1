"""The sum of rank-one terms."""
