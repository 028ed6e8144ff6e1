"""One row for each estimator. It serves `polyad`, the command line, saving and the report.

Nothing numerical is imported here, so that `import polyad` and `polyad --help` stay quick.
"""

import importlib
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

Reads = Literal["samples", "answers", "ratings", "documents", "symbols", "vectors"]
"""What a file is read as: rows of numbers, of categories or of single labels, word counts, or
kinds of sequence."""


class Flag(NamedTuple):
    """An option of `polyad fit` that only some models take.

    Attributes
    ----------
    metavar : str or None
        None makes it a switch.
    keyword : str
        The argument of the estimator that it sets, or if it `names_column` that of `fit`.
    convert : callable
        From the text that was typed, or from the named column of numbers, to that argument.
    lists : str
        If it names several columns of any type, what they are: a table for `fit`, items for an
        option of the estimator, outcomes to relate to the components, or codes of categories.
    """

    name: str
    metavar: str | None
    help: str
    keyword: str
    convert: Callable[[Any], Any] = str
    names_column: bool = False
    lists: Literal["", "table", "items", "outcomes", "codes"] = ""


class Entry(NamedTuple):
    """An estimator, and what the layers above have to know of it.

    Attributes
    ----------
    module : str
        Its file in `polyad.models`.
    command : str or None
        Its name in `polyad fit`. Of two with the same one, a flag that is `chosen_by` decides.
    for_sound : mapping
        Its options for the spectra of a sound file. Without any, it takes no such file.
    figures : mapping
        The function of `polyad.plots` that draws each of its tables in the report.
    data_figures : mapping
        By title, the functions of `polyad.plots` that draw it beside its data in the report.
    """

    name: str
    module: str
    command: str | None = None
    reads: Reads = "samples"
    flags: tuple[Flag, ...] = ()
    takes_gaps: bool = False
    takes_device: bool = False
    mixes_sources: bool = False
    chosen_by: str | None = None
    for_sound: Mapping[str, Any] = {}
    figures: Mapping[str, str] = {}
    data_figures: Mapping[str, str] = {}

    @property
    def is_sequential(self) -> bool:
        """Whether the rows of a file are steps in time."""
        return self.reads in ("symbols", "vectors")

    @property
    def is_numeric(self) -> bool:
        """Whether the cells of a file must be numbers."""
        return self.reads not in ("answers", "ratings", "symbols")

    @property
    def has_ids(self) -> bool:
        """Whether columns of ids are data, and so are not set aside."""
        return self.reads == "ratings"

    @property
    def is_signal(self) -> bool:
        """Whether the columns of a file are channels, and so far fewer than its rows."""
        return self.mixes_sources or self.reads == "vectors"

    def estimator(self) -> Any:
        """Import the class."""
        return getattr(importlib.import_module(f"polyad.models.{self.module}"), self.name)


def _sizes(text: str) -> tuple[int, ...]:
    sizes = [size.strip() for size in text.split(",")]
    if wrong := [size for size in sizes if not size.isdecimal()]:
        raise ValueError(f"each of --view-sizes must be a whole number, not {wrong[0]!r}")
    return tuple(map(int, sizes))


def _number(text: str) -> float | str:
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        return text.lower()  # the estimator takes a word such as "auto", and names anything else


_NO_REFINE = Flag("no_refine", None, "Stop at the moment estimate.", "refine", lambda _: False)
_VIEW_SIZES = Flag("view_sizes", "3,4,5", "The columns of each view.", "view_sizes", _sizes)
_COVARIANCE = Flag(
    "covariance",
    "full|diag|...",
    "The shape of the covariances; for gaussians also tied, spherical or auto.",
    "covariance_type",
    str.lower,
)
_UNMIXING = Flag(
    "unmixing", "linear|sparse", "How apply estimates more sources than sensors.", "unmixing"
)
_NOISE_VARIANCE = Flag(
    "noise_variance",
    "NUMBER",
    "The variance of the noise in each value, if it is known.",
    "noise_variance",
    _number,
)
_MAX_ATOMS = Flag("max_atoms", "N", "The most atoms in a code.", "max_atoms", _number)
_ALPHA0 = Flag(
    "alpha0",
    "NUMBER",
    "The sum of the Dirichlet parameters: the smaller, the fewer topics a document mixes.",
    "alpha0",
    _number,
)
_SAMPLE_WEIGHT = Flag(
    "sample_weight",
    "NAME",
    "The column of frequencies.",
    "sample_weight",
    lambda column: column,
    True,
)
_LABELS = Flag(
    "labels",
    "NAME",
    "A column of component numbers from 0; empty where unknown.",
    "labels",
    lambda column: column.fillna(-1).to_numpy(),
    True,
)
_SURVEY_WEIGHT = _SAMPLE_WEIGHT._replace(
    name="survey_weight", help="The column of sampling weights.", keyword="survey_weight"
)
_CLASS_COLUMNS = tuple(
    Flag(name, "NAMES", text, name, names_column=True, lists=lists)  # type: ignore[arg-type]
    for name, lists, text in [
        ("continuous", "items", "The items that are numbers on a scale."),
        ("categorical", "codes", "The covariates and outcomes whose numbers are codes."),
        ("covariates", "table", "The columns that predict the classes."),
        ("outcomes", "outcomes", "The columns to compare between the classes afterwards."),
    ]
)

_KNOWN = Flag(
    "known",
    "NAME",
    "The column of true labels; empty where unknown.",
    "labels",
    names_column=True,
    lists="table",
)

_CLUSTERS = {"Samples by component": "clusters"}
_PATHS = {"Decoded path": "decoded_path", "Dwell times": "dwell_times"}

ENTRIES = (
    Entry("CPDecomposition", "cp_decomposition"),
    Entry(
        "SphericalGaussianMixture",
        "gaussians",
        "gaussians",
        flags=(_NO_REFINE, _LABELS),
        takes_device=True,
        figures={"means": "atoms"},
        data_figures=_CLUSTERS,
    ),
    Entry(
        "GaussianMixture",
        "gaussian_mixture",
        "gaussians",
        flags=(_COVARIANCE, _SAMPLE_WEIGHT, _SURVEY_WEIGHT, _LABELS),
        takes_gaps=True,
        chosen_by="covariance",
        figures={"means": "class_means"},
        data_figures=_CLUSTERS,
    ),
    Entry(
        "MultiViewMixture",
        "multiview",
        "multiview",
        flags=(_NO_REFINE, _VIEW_SIZES, _LABELS),
        takes_gaps=True,
        takes_device=True,
        figures={"means": "atoms"},
        data_figures=_CLUSTERS,
    ),
    Entry(
        "OvercompleteICA",
        "ica",
        "ica",
        flags=(_NO_REFINE, _UNMIXING, _LABELS),
        takes_device=True,
        mixes_sources=True,
        for_sound={"unmixing": "sparse"},
        figures={"mixing": "atoms"},
    ),
    Entry(
        "SparseCoding",
        "sparse_coding",
        "sparse-coding",
        flags=(_NO_REFINE, _NOISE_VARIANCE, _MAX_ATOMS, _LABELS),
        mixes_sources=True,
        figures={"atoms": "atoms"},
    ),
    Entry(
        "LatentClassModel",
        "classes",
        "classes",
        "answers",
        (_NO_REFINE, _SAMPLE_WEIGHT, _SURVEY_WEIGHT, _LABELS, *_CLASS_COLUMNS),
        takes_gaps=True,
        figures={
            "probabilities": "class_profiles",
            "means": "class_means",
            "odds ratios": "odds_ratios",
        },
    ),
    Entry(
        "DawidSkene",
        "raters",
        "raters",
        "ratings",
        (_KNOWN,),
        takes_gaps=True,
        figures={"confusion": "confusion", "workers": "workers"},
    ),
    Entry("TopicModel", "topics", "topics", "documents", (_NO_REFINE,)),
    Entry(
        "LatentDirichletAllocation",
        "lda",
        "lda",
        "documents",
        (_NO_REFINE, _ALPHA0),
    ),
    Entry(
        "CategoricalHMM",
        "categorical_hmm",
        "hmm",
        "symbols",
        (_NO_REFINE,),
        takes_gaps=True,
        figures={"emissions": "emissions", "transitions": "transitions"},
        data_figures=_PATHS,
    ),
    Entry(
        "GaussianHMM",
        "gaussian_hmm",
        "gaussian-hmm",
        "vectors",
        (_NO_REFINE, _COVARIANCE),
        takes_gaps=True,
        figures={"means": "class_means", "transitions": "transitions"},
        data_figures=_CLUSTERS | _PATHS,
    ),
    Entry(
        "PoissonHMM",
        "poisson_hmm",
        "poisson-hmm",
        "vectors",
        (_NO_REFINE,),
        takes_gaps=True,
        figures={"rates": "emissions", "transitions": "transitions"},
        data_figures=_PATHS,
    ),
)

BY_NAME = {entry.name: entry for entry in ENTRIES}
COMMANDS = tuple(dict.fromkeys(entry.command for entry in ENTRIES if entry.command))
FLAGS = {flag.name: flag for entry in ENTRIES for flag in entry.flags}


def entry_of(value: Any) -> Entry | None:
    """Return the row of an estimator, or None for anything else."""
    names = (kind.__name__ for kind in type(value).__mro__ if kind.__module__.startswith("polyad."))
    return next((BY_NAME[name] for name in names if name in BY_NAME), None)
