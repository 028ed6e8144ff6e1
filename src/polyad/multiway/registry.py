"""One row for each tensor model. It serves saving and the command line.

Nothing numerical is imported here, so that `polyad --help` stays quick.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from polyad.runtime.record import Record

SHARED_KEYS = (
    "relative_error status stages warnings advice rank_table options findings:_findings "
    "selections:_selections"
)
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
        What its data is: a "tensor", ragged "slices", or "blocks" from several files.
    function : str
        The call in `polyad` that `polyad decompose --model` makes. It returns the result, or an
        `Outcome` with it.
    flags : tuple of str
        The flags of that command that it takes, besides those that every model takes.
    lists_ranks : bool
        Whether `--rank` is a list.
    projection : str
        The method of its result that gives the table of `polyad apply`.
    is_certified_anew : bool
        Whether `polyad.certify` takes its result, with data and a budget.
    """

    name: str
    records: Mapping[str, Record]
    reads: str = "tensor"
    function: str = ""
    flags: tuple[str, ...] = ()
    lists_ranks: bool = False
    projection: str = "project"
    is_certified_anew: bool = False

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
            "Corrections": Record(
                "fluorescence.corrections.Corrections",
                "emission blank area is_area_of_blank path_length absorbances",
            ),
            "Noise": Record(
                "multiway.cp.result.Noise", "error mask caveat weights freedom inflation"
            ),
            "Preprocessing": Record(
                "multiway.cp.preprocessing.Preprocessing",
                "center scale observed offsets scales dark corrections",
            ),
            "Scoring": Record(
                "multiway.cp.scoring.Scoring", "loss constant penalty weights typical_weight"
            ),
        },
        function="multiway.cp.decompose.fit_tensor",
        flags=(
            *("symmetric", "nonnegative", "loss", "weights", "ridge", "constraint", "known", "tie"),
            *("center", "scale", "init", "budget", "solver", "bound", "device", "absent"),
            *("scatter", "blank", "absorbance", "path_length", "raman_area", "openfluor"),
        ),
        projection="_with_scores",
        is_certified_anew=True,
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
    TensorModel(
        "parafac2",
        {
            "Parafac2Decomposition": Record(
                "multiway.parafac2.result.Parafac2Decomposition",
                f"{SHARED_KEYS} parafac2 axes row_labels noise_level:_noise_level",
            ),
            "Parafac2": Record("multiway.parafac2.model.Parafac2", "scores profiles loadings"),
        },
        reads="slices",
        function="decompose_parafac2",
        flags=("nonnegative",),
    ),
    TensorModel(
        "tucker",
        {
            "TuckerDecomposition": Record(
                "multiway.tucker.result.TuckerDecomposition",
                f"{SHARED_KEYS} tucker axes singular_values noise_angles noise_level:_noise_level",
            ),
            "Tucker": Record("multiway.tucker.model.Tucker", "core factors"),
        },
        function="decompose_tucker",
        flags=("nonnegative", "max_error", "absent"),
        lists_ranks=True,
    ),
    TensorModel(
        "block-terms",
        {
            "BlockTermDecomposition": Record(
                "multiway.block_terms.result.BlockTermDecomposition",
                f"{SHARED_KEYS} terms axes noise_level:_noise_level",
            ),
            "BlockTerms": Record("multiway.block_terms.model.BlockTerms", "A B C sizes"),
        },
        function="decompose_block_terms",
        flags=("absent",),
        lists_ranks=True,
    ),
)

DECOMPOSITIONS = {row.name: row for row in TENSOR_MODELS if row.reads != "blocks"}
"""What `polyad decompose --model` offers."""


def model_of(result: Any) -> TensorModel | None:
    """Return the row of a result, or None for anything else."""
    return next((row for row in TENSOR_MODELS if row.result == type(result).__name__), None)
