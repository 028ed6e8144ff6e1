"""The declaration of what a file holds of a class."""

import importlib
from typing import Any, NamedTuple


class Record(NamedTuple):
    """A class that is saved as some of its fields.

    Only the record's name and its keys are part of the format, so a class or a field can move
    or be renamed by a change to its row.

    Attributes
    ----------
    place : str
        The dotted name of the class, under `polyad`.
    keys : str
        The keys, between spaces. A field with another name follows its key, as `key:field`.
    """

    place: str
    keys: str

    @property
    def fields(self) -> dict[str, str]:
        """The field of each key."""
        return {word.split(":")[0]: word.split(":")[-1] for word in self.keys.split()}

    def kind(self) -> Any:
        """Import the class."""
        module, name = self.place.rsplit(".", 1)
        return getattr(importlib.import_module(f"polyad.{module}"), name)
