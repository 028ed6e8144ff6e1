"""Halves, refits, rivals, outliers and the choice of size, for anything that is a `Study`."""
