"""Tensors and matrices that share a mode."""
