"""One row for each tensor model. It serves saving and the command line.

Nothing numerical is imported here, so that `polyad --help` stays quick.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from polyad.runtime.record import Record

SHARED_KEYS = "relative_error status stages warnings advice rank_table options findings:_findings"
"""What a file holds of every `TensorResult`."""


class TensorModel(NamedTuple):
    """A tensor model, and what the layers above have to know of it.

    Attributes
    ----------
    name : str
        Its name on the command line.
    records : mapping
        What a file holds of its result, which comes first, and of the classes within that.
    reads : str
        What its data is: a "tensor", or "blocks" from several files.
    """

    name: str
    records: Mapping[str, Record]
    reads: str = "tensor"

    @property
    def result(self) -> str:
        """The name of its result's class."""
        return next(iter(self.records))


TENSOR_MODELS = (
    TensorModel(
        "cp",
        {
            "Decomposition": Record(
                "multiway.cp.result.Decomposition",
                f"{SHARED_KEYS} cp axes loss nonnegative_modes noise:_noise scoring:_scoring "
                "preprocessing:_preprocessing",
            ),
            "Noise": Record(
                "multiway.cp.result.Noise", "error mask caveat weights freedom inflation"
            ),
            "Preprocessing": Record(
                "multiway.cp.preprocessing.Preprocessing",
                "center scale observed offsets scales dark",
            ),
            "Scoring": Record(
                "multiway.cp.result.Scoring", "loss constant penalty weights typical_weight"
            ),
        },
    ),
    TensorModel(
        "coupled",
        {
            "CoupledDecomposition": Record(
                "multiway.coupled.result.CoupledDecomposition",
                f"{SHARED_KEYS} cps relative_errors axes shared coverage:_coverage scales:_scales",
            )
        },
        reads="blocks",
    ),
)


def model_of(result: Any) -> TensorModel | None:
    """Return the row of a result, or None for anything else."""
    return next((row for row in TENSOR_MODELS if row.result == type(result).__name__), None)
