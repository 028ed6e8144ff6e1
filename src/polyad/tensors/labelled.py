"""Names for the modes of a tensor and for their slices."""

from typing import Any, NamedTuple

from polyad.algebra.namespace import HostArray


class Axis(NamedTuple):
    """A mode's name, and the label of each slice if they have any."""

    name: str
    labels: HostArray | None = None

    def label(self, index: int) -> str:
        """Return how a message should name a slice."""
        return str(index) if self.labels is None else repr(str(self.labels[index]))


class LabelledTensor(NamedTuple):
    """A dense or sparse array with an `Axis` for each mode. `decompose` keeps the labels."""

    data: Any
    axes: tuple[Axis, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `data`."""
        return tuple(self.data.shape)
