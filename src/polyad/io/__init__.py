"""Read users' files, and write tensors. Saved models are `polyad.save` and `polyad.load`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
