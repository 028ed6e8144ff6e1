"""The commands, with their arguments, their flags and their help."""

from pathlib import Path
from typing import Any, NamedTuple

from polyad.cli.flags import (
    CHOICE,
    CORRECTIONS,
    ONLY_SAMPLES,
    ONLY_TENSORS,
    REQUIRED,
    TABLE,
    TENSOR,
    Option,
    Options,
    in_panel,
    reading,
)
from polyad.models.registry import COMMANDS, ENTRIES, FLAGS
from polyad.multiway.registry import DECOMPOSITIONS


class Argument(NamedTuple):
    """A word that is known by its place."""

    help: str
    kind: Any = Path
    metavar: str | None = None
    choices: tuple[str, ...] = ()


class Command(NamedTuple):
    """A command. The function of its name in `module` does the work."""

    module: str
    help: str
    example: str
    arguments: dict[str, Argument]
    flags: Options
    takes_pattern: bool = False


def _shared(*names: str) -> Options:
    return {name: _SHARED[name] for name in names}


def _model_flag(name: str) -> Option:
    """Return an option of the registry. If few models take it, its help names them."""
    flag = FLAGS[name]
    commands = list(dict.fromkeys(e.command for e in ENTRIES if e.command and flag in e.flags))
    text = flag.help if len(commands) > len(COMMANDS) / 2 else f"{', '.join(commands)}: {flag.help}"
    return Option(text, flag.metavar, panel="The model")


_SHARED = {
    "symmetric": Option("One factor for every mode."),
    "nonnegative": Option("No negative factor entry."),
    "max_time": Option("Return the best fit by then.", "SECONDS", float),
    "sample_mode": Option("The mode of independent samples, by its name or number from 0.", "MODE"),
    "validate": Option("Also fit halves apart, find outliers and check the fit."),
    "random_state": Option("Makes the run repeatable.", "N", int, spellings=("--seed",), least=0),
    "device": Option("Work on this torch device.", "cuda"),
    **in_panel(
        "Output",
        output=Option("Save the model.", "MODEL.npz", Path, spellings=("-o", "--output")),
        tables=Option("Write labelled CSV files here.", "DIR", Path),
        report=Option("Write a page to look at.", "FILE.html", Path),
        json=Option("Print one JSON object."),
    ),
    **reading(time=Option("In a table of slices, the column that orders the rows.", "NAME|none")),
}
_OF_A_FIT = _shared("validate", "random_state", "output", "tables", "report", "json")
_SAVED = Argument("A saved model, or a ktensor in .mat or .tns.")

_DECOMPOSE = Command(
    "tensors",
    "Decompose a tensor into components, and say whether they are unique.",
    "spectra.mat --rank 3 --nonnegative --report spectra.html",
    {"file": Argument(".npy, .npz, .mat, .nc, .tns, a long table, or a folder of matrix files.")},
    {
        "rank": Option("The number of components; for some models a list, as 4,3,2.", "R|auto"),
        "kind": Option(
            f"{', '.join(DECOMPOSITIONS)}.", "NAME", default="cp", spellings=("--model",)
        ),
        "max_error": Option("Choose Tucker's ranks to stay within this error.", "X", float),
        **_shared("symmetric", "nonnegative"),
        "loss": Option("gaussian, poisson, bernoulli or huber.", "NAME"),
        "weights": Option("Each entry's inverse variance; 0 leaves it out.", "FILE", Path),
        "ridge": Option("Shrink the factors, to predict gaps better.", "X|auto"),
        "constraint": Option(
            "nonnegative, unimodal, simplex, smooth or sparse.", "MODE=SHAPE", list[str]
        ),
        "known": Option("Spectra that some components keep.", "MODE=FILE", list[str]),
        "tie": Option("Give these modes one factor.", "MODE,MODE", list[str]),
        "center": Option("Subtract the mean across this mode.", "MODE"),
        "scale": Option("Give each slice of this mode the same size.", "MODE"),
        "init": Option("Go on from a saved fit.", "MODEL", Path),
        "budget": Option("Multiplies the work of the search.", "TIMES", float),
        "solver": Option(
            "auto, gauss_newton, als, jennrich, power, rank1, subspace or net.", "NAME"
        ),
        "bound": Option("The greatest length of a vector.", "RHO", float),
        **_shared("max_time", "sample_mode", "device"),
        **in_panel(
            "Fluorescence",
            scatter=Option("Cut out Rayleigh and Raman scatter, to this half-width.", "NM[,NM]"),
            **CORRECTIONS,
            path_length=Option("That of the absorbance's cell.", "CM", float),
            raman_area=Option("Convert to Raman units.", "blank|X"),
            openfluor=Option("Write the spectra for OpenFluor.", "FILE.txt", Path),
        ),
        **_OF_A_FIT | TENSOR | CHOICE | _shared("time"),
    },
    takes_pattern=True,
)

_COUPLE = Command(
    "tensors",
    "Decompose tensors and matrices together, with one mode in common.",
    "assay.csv --matrix glycans.csv --index subject --rank 4",
    {"files": Argument("Tensors, as for decompose.", list[Path])},
    {
        "rank": Option("The number of components.", "R|auto", default=REQUIRED),
        "matrix": Option("A table with a row for each sample.", "FILE", list[Path]),
        "shared": Option(
            "The mode in common, or a list with one for each file.", "MODE", default="0"
        ),
        "ridge": Option("Shrink the factors.", "X", float),
        **_shared("nonnegative", "max_time", "sample_mode") | _OF_A_FIT,
        "index": TABLE["index"],
        "absent": ONLY_TENSORS["absent"],
    },
)

_FIT = Command(
    "models",
    "Learn a latent-variable model from samples, documents, sequences or sound.",
    "classes survey.csv -k auto --ignore age --report survey.html",
    {
        "kind": Argument(", ".join(COMMANDS), str, "MODEL", COMMANDS),
        "file": Argument("A table, text, FASTA, WAV, or a quoted pattern of files.", str),
    },
    {
        "n_components": Option(
            "The number of components, or a range to compare, of which the best is kept.",
            "K|1-6|auto",
            spellings=("-k", "--n-components"),
        ),
        "blrt": Option("Test each number of a range by the bootstrap.", "DRAWS", int, least=1),
        "max_iter": Option("The most steps of a fit.", "N", int),
        "tol": Option("The gain that ends a fit.", "X", float),
        "scheduler": Option("Read the files on this Dask cluster.", "ADDRESS"),
        **_shared("device") | _OF_A_FIT | TABLE | ONLY_SAMPLES,
        **reading(
            stop_words=Option("Leave out the commonest words.", "english"),
            tick_boxes=Option("In a column with one answer, a blank is another."),
        ),
        **{name: _model_flag(name) for name in FLAGS},
    },
    takes_pattern=True,
)

_APPLY = Command(
    "applying",
    "Give each sample its component, posteriors, codes, states or scores; or separate a sound.",
    "survey.npz new-answers.csv -o classes.csv",
    {
        "model": Argument("A saved model."),
        "file": Argument("Data of the kind that it was fitted to."),
    },
    {
        "output": _SHARED["output"]._replace(
            help="The table. For sound, OUT.wav gives OUT-0.wav, OUT-1.wav, ...",
            metavar="OUT.csv",
            default=REQUIRED,
        ),
        **_shared("json") | CORRECTIONS | TENSOR | CHOICE | ONLY_SAMPLES | _shared("time"),
        **reading(handle_unknown=Option("What new categories and symbols are.", "error|missing")),
    },
)

_CERTIFY = Command(
    "tensors",
    "Say whether a model is unique, and how far its components can be trusted.",
    "spectra.npz --tensor spectra.mat",
    {"model": _SAVED},
    {
        "tensor": Option("The data, for error bars.", "FILE", Path),
        "tau": Option("Also check the robust Kruskal condition at this tau.", "X", float),
        "budget": Option("Multiplies the work allowed.", "TIMES", float),
        **_shared("sample_mode", "json") | TENSOR | CHOICE,
    },
)

_VALIDATE = Command(
    "validating",
    "Check whether the components replicate, and whether the model suits the data.",
    "spectra.npz spectra.mat --sample-mode 0 --report checks.html",
    {"model": _SAVED, "file": Argument("The data that it was fitted to.")},
    _shared("sample_mode", "random_state", "tables", "report", "json")
    | (TENSOR | CHOICE | ONLY_SAMPLES | _shared("time")),
    takes_pattern=True,
)

_IDENTIFIABLE = Command(
    "tensors",
    "Say, before there is data, whether generic components of a shape and rank are unique.",
    "10x10x10 --rank 17",
    {"shape": Argument("The lengths of the modes, such as 10x10x10.", str)},
    {
        "rank": Option("The number of components.", "R", int, REQUIRED),
        **_shared("symmetric", "json"),
    },
)

DECLARED = {
    "decompose": _DECOMPOSE,
    "couple": _COUPLE,
    "fit": _FIT,
    "apply": _APPLY,
    "certify": _CERTIFY,
    "validate": _VALIDATE,
    "identifiable": _IDENTIFIABLE,
}
