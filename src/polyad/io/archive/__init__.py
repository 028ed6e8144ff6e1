"""Saved results and models: the file, what it holds, and how older versions are read."""
