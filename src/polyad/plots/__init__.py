"""Figures of results. Each function draws on `ax`, or on new axes, and returns them.

`components` fills a whole figure.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
