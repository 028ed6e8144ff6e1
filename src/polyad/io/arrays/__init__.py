"""Formats that hold arrays. They are read without pandas."""
