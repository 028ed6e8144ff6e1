"""Problems with a known answer. Each function returns the data and the truth."""

from polyad.datasets.tensors import make_tensor

__all__ = ["make_tensor"]
