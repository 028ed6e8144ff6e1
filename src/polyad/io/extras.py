"""Import an optional dependency, or say which extra brings it."""

import importlib
from typing import Any


def optional_module(name: str, extra: str, purpose: str) -> Any:
    """Return the module `name`, which `purpose` needs."""
    try:
        return importlib.import_module(name)
    except ImportError:
        raise ImportError(f"{purpose} needs {name}: install polyad's '{extra}' extra") from None
