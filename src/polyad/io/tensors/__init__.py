"""Tensors, from an array file, a long table or a matrix file for each sample."""

from polyad.io.tensors.reader import read_tensor as read_tensor
