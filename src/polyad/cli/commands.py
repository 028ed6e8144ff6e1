"""The commands and their help. Each hands its options to the module that does the work."""

import importlib
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import typer
from typer import Argument, Context, Option

import polyad
from polyad.cli import flags
from polyad.cli.console import plain_errors, plain_warnings, spell_what_cannot_be_printed
from polyad.cli.model_flags import with_model_flags
from polyad.models.registry import COMMANDS
from polyad.multiway.registry import DECOMPOSITIONS

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"polyad {polyad.__version__}")
        raise typer.Exit


@app.callback()
def _polyad(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Find the hidden components of a tensor or a data set, and whether they are unique."""
    spell_what_cannot_be_printed()


def _run(module: str, context: Context) -> None:
    """Run a command, whose options gain "warnings": those that have been printed so far."""
    options = context.params
    with plain_errors(bool(options.get("device"))), plain_warnings() as printed:
        if context.args:
            raise ValueError(
                f"the argument {context.args[0]} is one too many; put a pattern of files in "
                'quotation marks, such as "data/*.csv"'
            )
        command = getattr(
            importlib.import_module(f"polyad.cli.{module}"), context.command.name or ""
        )
        command(options | {"warnings": printed})


_TAKES_A_PATTERN = {"allow_extra_args": True}
"""So that `_run` can explain the words that a shell makes of a pattern without quotation marks."""


def _eem(text: str, metavar: str) -> Any:
    return Option(metavar=metavar, help=text, rich_help_panel="Fluorescence")


_Blank: TypeAlias = Annotated[Path | None, _eem("A matrix of pure water, to subtract.", "FILE")]
_Absorbance: TypeAlias = Annotated[
    Path | None, _eem("The samples' spectra, to correct the inner filter.", "FILE|DIR")
]
_Time: TypeAlias = Annotated[
    str | None,
    flags.reading("In a table of slices, the column that orders the rows.", metavar="NAME|none"),
]


@app.command(
    context_settings=_TAKES_A_PATTERN,
    epilog="Example: polyad decompose spectra.mat --rank 3 --nonnegative --report spectra.html",
)
@flags.with_reading_flags(*flags.TENSOR, *flags.CHOICE)
def decompose(
    context: Context,
    file: Annotated[
        Path,
        Argument(help=".npy, .npz, .mat, .nc, .tns, a long table, or a folder of matrix files."),
    ],
    rank: Annotated[
        str | None,
        Option(
            metavar="R|auto", help="The number of components; for some models a list, as 4,3,2."
        ),
    ] = None,
    kind: Annotated[
        str, Option("--model", metavar="NAME", help=f"{', '.join(DECOMPOSITIONS)}.")
    ] = "cp",
    max_error: Annotated[
        float | None, Option(metavar="X", help="Choose Tucker's ranks to stay within this error.")
    ] = None,
    symmetric: Annotated[bool, Option("--symmetric", help="One factor for every mode.")] = False,
    nonnegative: Annotated[bool, Option("--nonnegative", help="No negative factor entry.")] = False,
    loss: Annotated[
        str | None, Option(metavar="NAME", help="gaussian, poisson, bernoulli or huber.")
    ] = None,
    weights: Annotated[
        Path | None, Option(metavar="FILE", help="Each entry's inverse variance; 0 leaves it out.")
    ] = None,
    ridge: Annotated[
        str | None, Option(metavar="X|auto", help="Shrink the factors, to predict gaps better.")
    ] = None,
    constraint: Annotated[
        list[str] | None,
        Option(metavar="MODE=SHAPE", help="nonnegative, unimodal, simplex, smooth or sparse."),
    ] = None,
    hold: Annotated[
        list[str] | None,
        Option("--known", metavar="MODE=FILE", help="Spectra that some components keep."),
    ] = None,
    tie: Annotated[
        list[str] | None, Option(metavar="MODE,MODE", help="Give these modes one factor.")
    ] = None,
    center: Annotated[
        str | None, Option(metavar="MODE", help="Subtract the mean across this mode.")
    ] = None,
    scale: Annotated[
        str | None, Option(metavar="MODE", help="Give each slice of this mode the same size.")
    ] = None,
    scatter: Annotated[
        str | None, _eem("Cut out Rayleigh and Raman scatter, to this half-width.", "NM[,NM]")
    ] = None,
    blank: _Blank = None,
    absorbance: _Absorbance = None,
    path_length: Annotated[float | None, _eem("That of the absorbance's cell.", "CM")] = None,
    raman_area: Annotated[str | None, _eem("Convert to Raman units.", "blank|X")] = None,
    openfluor: Annotated[Path | None, _eem("Write the spectra for OpenFluor.", "FILE.txt")] = None,
    init: Annotated[Path | None, Option(metavar="MODEL", help="Go on from a saved fit.")] = None,
    budget: Annotated[
        float | None, Option(metavar="TIMES", help="Multiplies the work of the search.")
    ] = None,
    solver: Annotated[
        str,
        Option(
            metavar="NAME", help="auto, gauss_newton, als, jennrich, power, rank1, subspace or net."
        ),
    ] = "auto",
    bound: Annotated[
        float | None, Option(metavar="RHO", help="The greatest length of a vector.")
    ] = None,
    max_time: Annotated[
        float | None, Option(metavar="SECONDS", help="Return the best fit by then.")
    ] = None,
    sample_mode: flags.SampleMode = None,
    validate: flags.Validate = False,
    seed: flags.Seed = None,
    device: flags.Device = None,
    output: flags.Output = None,
    tables: flags.Tables = None,
    report: flags.Report = None,
    json: flags.Json = False,
    time: _Time = None,
    **options: object,
) -> None:
    """Decompose a tensor into components, and say whether they are unique."""
    _run("tensors", context)


@app.command(
    epilog="Example: polyad couple assay.csv --matrix glycans.csv --index subject --rank 4"
)
@flags.with_reading_flags("index", "absent")
def couple(
    context: Context,
    files: Annotated[list[Path], Argument(help="Tensors, as for decompose.")],
    rank: Annotated[str, Option(metavar="R|auto", help="The number of components.")],
    matrix: Annotated[
        list[Path] | None, Option(metavar="FILE", help="A table with a row for each sample.")
    ] = None,
    shared: Annotated[
        str, Option(metavar="MODE", help="The mode in common, or a list with one for each file.")
    ] = "0",
    nonnegative: Annotated[bool, Option("--nonnegative", help="No negative factor entry.")] = False,
    ridge: Annotated[float | None, Option(metavar="X", help="Shrink the factors.")] = None,
    max_time: Annotated[
        float | None, Option(metavar="SECONDS", help="Return the best fit by then.")
    ] = None,
    sample_mode: flags.SampleMode = None,
    validate: flags.Validate = False,
    seed: flags.Seed = None,
    output: flags.Output = None,
    tables: flags.Tables = None,
    report: flags.Report = None,
    json: flags.Json = False,
    **options: object,
) -> None:
    """Decompose tensors and matrices together, with one mode in common."""
    _run("tensors", context)


@app.command(
    context_settings=_TAKES_A_PATTERN,
    epilog="Example: polyad fit classes survey.csv -k auto --ignore age --report survey.html",
)
@with_model_flags
@flags.with_reading_flags(*flags.TABLE, *flags.ONLY_SAMPLES, "stop_words", "tick_boxes")
def fit(
    context: Context,
    kind: Annotated[
        str, Argument(metavar="MODEL", help=", ".join(COMMANDS), autocompletion=lambda: COMMANDS)
    ],
    file: Annotated[str, Argument(help="A table, text, FASTA, WAV, or a quoted pattern of files.")],
    n_components: Annotated[
        str | None,
        Option(
            "-k",
            "--n-components",
            metavar="K|1-6|auto",
            help="The number of components, or a range to compare, of which the best is kept.",
        ),
    ] = None,
    blrt: Annotated[
        int | None,
        Option(metavar="DRAWS", min=1, help="Test each number of a range by the bootstrap."),
    ] = None,
    max_iter: Annotated[int | None, Option(metavar="N", help="The most steps of a fit.")] = None,
    tol: Annotated[float | None, Option(metavar="X", help="The gain that ends a fit.")] = None,
    validate: flags.Validate = False,
    seed: flags.Seed = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Read the files on this Dask cluster.")
    ] = None,
    device: flags.Device = None,
    output: flags.Output = None,
    tables: flags.Tables = None,
    report: flags.Report = None,
    json: flags.Json = False,
    **options: object,
) -> None:
    """Learn a latent-variable model from samples, documents, sequences or sound."""
    _run("models", context)


@app.command(epilog="Example: polyad apply survey.npz new-answers.csv -o classes.csv")
@flags.with_reading_flags(*flags.TENSOR, *flags.CHOICE, *flags.ONLY_SAMPLES)
def apply(
    context: Context,
    model: Annotated[Path, Argument(help="A saved model.")],
    file: Annotated[Path, Argument(help="Data of the kind that it was fitted to.")],
    output: Annotated[
        Path,
        flags.writing(
            "The table. For sound, OUT.wav gives OUT-0.wav, OUT-1.wav, ...",
            "-o",
            "--output",
            metavar="OUT.csv",
        ),
    ],
    json: flags.Json = False,
    blank: _Blank = None,
    absorbance: _Absorbance = None,
    handle_unknown: Annotated[
        str | None, flags.reading("What new categories and symbols are.", metavar="error|missing")
    ] = None,
    time: _Time = None,
    **options: object,
) -> None:
    """Give each sample its component, posteriors, codes, states or scores; or separate a sound."""
    _run("applying", context)


@app.command(epilog="Example: polyad certify spectra.npz --tensor spectra.mat")
@flags.with_reading_flags(*flags.TENSOR, *flags.CHOICE)
def certify(
    context: Context,
    model: Annotated[Path, Argument(help="A saved model, or a ktensor in .mat or .tns.")],
    tensor: Annotated[Path | None, Option(metavar="FILE", help="The data, for error bars.")] = None,
    sample_mode: flags.SampleMode = None,
    tau: Annotated[
        float | None, Option(help="Also check the robust Kruskal condition at this tau.")
    ] = None,
    budget: Annotated[
        float | None, Option(metavar="TIMES", help="Multiplies the work allowed.")
    ] = None,
    json: flags.Json = False,
    **options: object,
) -> None:
    """Say whether a model is unique, and how far its components can be trusted."""
    _run("tensors", context)


@app.command(
    context_settings=_TAKES_A_PATTERN,
    epilog="Example: polyad validate spectra.npz spectra.mat --sample-mode 0 --report checks.html",
)
@flags.with_reading_flags(*flags.TENSOR, *flags.CHOICE, *flags.ONLY_SAMPLES)
def validate(
    context: Context,
    model: Annotated[Path, Argument(help="A saved model, or a ktensor in .mat or .tns.")],
    file: Annotated[Path, Argument(help="The data that it was fitted to.")],
    sample_mode: flags.SampleMode = None,
    seed: flags.Seed = None,
    tables: flags.Tables = None,
    report: flags.Report = None,
    json: flags.Json = False,
    time: _Time = None,
    **options: object,
) -> None:
    """Check whether the components replicate, and whether the model suits the data."""
    _run("validating", context)


@app.command(epilog="Example: polyad identifiable 10x10x10 --rank 17")
def identifiable(
    context: Context,
    shape: Annotated[str, Argument(help="The lengths of the modes, such as 10x10x10.")],
    rank: Annotated[int, Option(metavar="R", help="The number of components.")],
    symmetric: Annotated[bool, Option("--symmetric", help="One factor for every mode.")] = False,
    json: flags.Json = False,
) -> None:
    """Say, before there is data, whether generic components of a shape and rank are unique."""
    _run("tensors", context)
