"""The commands on tensors: decompose, couple, certify and identifiable."""

import dataclasses
import re
import sys
from collections.abc import Callable, Iterable
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import polyad
from polyad.algebra.cp import CP
from polyad.cli.flags import CHOICE, TENSOR, count, given, mode
from polyad.cli.output import (
    certificate_facts,
    check_destinations,
    deliver,
    on_device,
    save,
    show,
    write_all,
)
from polyad.cli.tensor_files import (
    read_corrections,
    read_for_tensor_model,
    read_known,
    read_model,
    read_slices,
    read_table_block,
    read_weights,
)
from polyad.inputs.selection import labelled
from polyad.io.files import refuse_options
from polyad.multiway.cp.decompose import fit_tensor
from polyad.multiway.cp.result import Decomposition
from polyad.multiway.registry import DECOMPOSITIONS, TensorModel
from polyad.multiway.result import TensorResult
from polyad.tensors.labelled import LabelledTensor

if TYPE_CHECKING:
    import pandas as pd

_FIT = (
    *("symmetric", "nonnegative", "loss", "weights", "ridge", "constraint", "tie", "center"),
    *("scale", "scatter", "solver", "bound", "device", "hold", "init", "budget", "blank"),
    *("absorbance", "path_length", "raman_area", "openfluor"),
)
"""The flags of `decompose` that not every model takes."""

_LIST = re.compile(r"\s*[x×*,]\s*")


def decompose(flags: dict[str, Any]) -> None:
    """Run `polyad decompose`."""
    if (row := DECOMPOSITIONS.get(flags["kind"].lower().replace("_", "-"))) is None:
        raise ValueError(
            f"--model must be one of {', '.join(DECOMPOSITIONS)}, not {flags['kind']!r}"
        )
    rank = _rank(row, flags)
    check_destinations(flags)
    _decompose_by_row(row, rank, flags) if row.function else _decompose_cp(rank, flags)


def _rank(row: TensorModel, flags: dict[str, Any]) -> Any:
    """Return a number, "auto" or a list; or None where the error chooses."""
    text, takes_error = flags["rank"], "max_error" in row.flags
    if not takes_error:
        refuse_options(f"--model {row.name}", **given(flags, "max_error"))
    if (text is None) == (flags["max_error"] is None):
        raise ValueError("give either --rank or --max-error" if takes_error else "--rank is needed")
    if text is None or not row.lists_ranks:
        return text if text is None else count(text, "--rank")
    if not all(map(str.isdecimal, parts := _LIST.split(text.strip().lower()))):
        other = "; or --max-error in its place" * takes_error
        raise ValueError(f"--model {row.name} needs a --rank such as 4,3,2, not {text!r}{other}")
    return int(parts[0]) if takes_error and len(parts) == 1 else [int(part) for part in parts]


def _decompose_by_row(row: TensorModel, rank: Any, flags: dict[str, Any]) -> None:
    others = given(
        flags | {"solver": None if flags["solver"] == "auto" else flags["solver"]}, *_FIT
    )
    refuse_options(
        f"--model {row.name}",
        **{"known" if k == "hold" else k: v for k, v in others.items() if k not in row.flags},
    )
    read = read_slices if row.reads == "slices" else read_for_tensor_model
    data, sample_mode = read(flags["file"], flags), mode(flags["sample_mode"])
    if row.reads == "slices" and sample_mode is not None:
        sample_mode = 0  # the reader has cut them along it
    shared = {"random_state": flags["seed"], "progress": sys.stderr.isatty()}
    options = given(flags, "max_time", *row.flags) | shared
    result = getattr(polyad, row.function)(data, rank, sample_mode=sample_mode, **options)
    _deliver(flags, result, partial(polyad.validate, result, data, **shared))


def _decompose_cp(rank: Any, flags: dict[str, Any]) -> None:
    tensor = read_for_tensor_model(flags["file"], flags)
    if flags["device"]:
        has_labels = isinstance(tensor, LabelledTensor)
        placed = on_device(tensor.data if has_labels else tensor, flags["device"])
        tensor = dataclasses.replace(tensor, data=placed) if has_labels else placed
    options = given(
        flags, "solver", "nonnegative", "bound", "max_time", "loss", "absent", "path_length"
    )
    options |= _model_options(flags) | read_corrections(flags) | {"known": read_known(flags)}
    if flags["init"]:
        options["init"] = getattr(start := read_model(flags["init"]), "result_", start)
    if flags["openfluor"]:  # refuse before the work
        from polyad.fluorescence.wavelengths import spectral_modes

        spectral_modes(cast(LabelledTensor, labelled(tensor)))
    weights = read_weights(flags["weights"]) if flags["weights"] else None
    shared = {"random_state": flags["seed"], "progress": sys.stderr.isatty()}
    saving = partial(save, flags)
    result, _ = fit_tensor(tensor, rank, weights=weights, before_refits=saving, **shared, **options)
    _deliver(flags, result, partial(polyad.validate, result, tensor, weights=weights, **shared))


def _deliver(flags: dict[str, Any], result: TensorResult, validate: Callable[[], Any]) -> None:
    """Save first, so that the fit is safe however long the checks take."""

    def tables() -> "dict[str, pd.DataFrame]":
        return result._tables() | (
            {} if result.rank_table is None else {"ranks": result.rank_table}
        )

    def sections() -> Iterable[str]:
        from polyad.plots.report import tensor_sections

        return tensor_sections(result)

    save(flags, result)
    if flags.get("openfluor"):
        from polyad.io.fluorescence import openfluor_text

        text = openfluor_text(result, name=Path(flags["file"]).stem).encode(errors="replace")
        write_all({Path(flags["openfluor"]): methodcaller("write", text)}, flags)
    summary = result.summary() + [("Warning", message) for message in result.warnings]
    deliver(flags, result.certificate, summary, result._facts(), tables, sections, validate)


def _model_options(flags: dict[str, Any]) -> dict[str, Any]:
    """Return the options that name modes or numbers, as `fit_tensor` takes them."""
    options: dict[str, Any] = {key: mode(flags[key]) for key in ("sample_mode", "center", "scale")}
    if flags["symmetric"] and flags["tie"]:
        raise ValueError("--symmetric ties all modes, so it cannot go with --tie")
    groups = [[mode(name.strip()) for name in group.split(",")] for group in flags["tie"] or ()]
    pairs = [text.rpartition("=") for text in flags["constraint"] or ()]
    if not all(name for name, _, _ in pairs):
        raise ValueError("--constraint must name a mode and a shape, such as 1=unimodal")
    if len({name.strip() for name, _, _ in pairs}) < len(pairs):
        raise ValueError("--constraint names a mode twice")
    options["constraints"] = {mode(name.strip()): shape.strip().lower() for name, _, shape in pairs}
    if ridge := flags["ridge"]:
        options["ridge"] = "auto" if ridge.lower() == "auto" else _number(ridge, "--ridge")
    if area := flags["raman_area"]:
        options["raman_area"] = (
            "blank" if area.lower() == "blank" else _number(area, "--raman-area")
        )
    if flags["budget"] is not None:
        if flags["solver"] != "auto" or flags["init"]:
            raise ValueError("--budget is that of the default search, so no --solver or --init")
        options["solver"] = polyad.solvers.Auto(budget=flags["budget"])
    if flags["scatter"]:
        widths = [_number(width, "--scatter") for width in flags["scatter"].split(",")]
        options["scatter"] = widths[0] if len(widths) == 1 else widths
    return options | {"symmetric": groups or flags["symmetric"]}


def _number(text: str, flag: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{flag} needs a number, not {text!r}") from None


def couple(flags: dict[str, Any]) -> None:
    """Run `polyad couple`."""
    tensors, matrices = flags["files"], flags["matrix"] or ()
    flags = flags | {"files": (*tensors, *matrices), "file": tensors[0]}
    check_destinations(flags)
    if len(flags["files"]) < 2:
        raise ValueError("couple needs two or more files; give a table with --matrix")
    blocks = [read_for_tensor_model(path, given(flags, "absent")) for path in tensors]
    blocks += [read_table_block(path, flags) for path in matrices]
    modes = [mode(name.strip()) for name in flags["shared"].split(",")]
    shared = {"random_state": flags["seed"], "progress": sys.stderr.isatty()}
    result = polyad.decompose_coupled(
        blocks,
        count(flags["rank"], "--rank"),
        modes[0] if len(modes) == 1 else modes,  # type: ignore[arg-type]
        sample_mode=mode(flags["sample_mode"]),
        **shared,
        **given(flags, "nonnegative", "ridge", "max_time"),
    )
    _deliver(flags, result, partial(polyad.validate, result, blocks, **shared))


def certify(flags: dict[str, Any]) -> None:
    """Run `polyad certify`."""
    options, model = given(flags, *TENSOR, *CHOICE), read_model(flags["model"])
    if not flags["tensor"]:
        refuse_options("certify without --tensor", **options, **given(flags, "sample_mode"))
    model = getattr(model, "result_", model)
    if isinstance(model, CP | Decomposition):
        tensor = read_for_tensor_model(flags["tensor"], flags, model) if flags["tensor"] else None
        sample_mode, budget = mode(flags["sample_mode"]), given(flags, "budget")
        certificate = polyad.certify(model, tensor, sample_mode=sample_mode, **budget)
    else:
        refuse_options("a model that is not CP", **given(flags, "tensor", "budget"))
        certificate = getattr(model, "certificate", None) or model.certificate_
    summary = certificate.summary()
    facts = certificate_facts(certificate)
    if isinstance(model, TensorResult):
        facts |= {"relative_error": model.relative_error, "status": model.status}
    if flags["tau"] is not None:
        robust = certificate.robust_uniqueness(flags["tau"])
        outcome = {True: "holds", False: "does not hold", None: "is undecided"}[robust.holds]
        ranks = ", ".join(
            str(k.lower) + f" to {k.upper}" * (k.upper > k.lower) for k in robust.ranks
        )
        summary.append(
            (
                "Robustness",
                f"the condition of {robust.theorem} {outcome}: the robust Kruskal ranks are "
                f"{ranks}, and must add up to {robust.required}; ρ is {robust.rho:.3g}.",
            )
        )
        facts["robust"] = robust._asdict() | {"ranks": [k[:2] for k in robust.ranks]}
    show(flags, summary, facts)


def identifiable(flags: dict[str, Any]) -> None:
    """Run `polyad identifiable`."""
    lengths = _LIST.split(flags["shape"].strip().lower())
    if not all(length.isdecimal() for length in lengths):
        raise ValueError(f"the shape must look like 10x10x10, not {flags['shape']!r}")
    answer = polyad.identifiability(
        [int(length) for length in lengths], flags["rank"], flags["symmetric"]
    )
    show(
        flags,
        list(zip(("Verdict", "Limits"), str(answer).splitlines(), strict=True)),
        dataclasses.asdict(answer),
    )
