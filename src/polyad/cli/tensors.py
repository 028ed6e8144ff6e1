"""The commands on tensors: decompose, couple, certify and identifiable."""

import dataclasses
import pkgutil
import re
from functools import partial
from inspect import signature
from operator import methodcaller
from typing import TYPE_CHECKING, Any, cast

import polyad
from polyad.cli.flags import CHOICE, TENSOR, count, given, mode, run_options, spelled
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
    sample_mode_of,
)
from polyad.inputs.selection import labelled
from polyad.io.files import refuse_options
from polyad.models.registry import entry_of
from polyad.multiway.registry import DECOMPOSITIONS, TensorModel, model_of
from polyad.multiway.result import TensorResult
from polyad.tensors.labelled import LabelledTensor

if TYPE_CHECKING:
    import pandas as pd

_MODEL_FLAGS = [name for row in DECOMPOSITIONS.values() for name in row.flags if name not in TENSOR]
"""The flags of `decompose` that not every model takes."""

_LIST = re.compile(r"\s*[x×*,]\s*")


def decompose(flags: dict[str, Any]) -> None:
    """Run `polyad decompose`."""
    if (row := DECOMPOSITIONS.get(flags["kind"].lower().replace("_", "-"))) is None:
        raise ValueError(
            f"--model must be one of {', '.join(DECOMPOSITIONS)}, not {flags['kind']!r}"
        )
    if flags["solver"] == "auto":  # the default, which suits every model
        flags = flags | {"solver": None}
    unsuited = [name for name in _MODEL_FLAGS if name not in row.flags]
    refuse_options(f"--model {row.name}", **given(flags, *unsuited))
    rank = _rank(row, flags)
    check_destinations(flags)
    data = (read_slices if row.reads == "slices" else read_for_tensor_model)(flags["file"], flags)
    if flags["device"]:
        data = on_device(data, flags["device"])
    if flags["openfluor"]:  # refuse before the work
        from polyad.fluorescence.wavelengths import spectral_modes

        spectral_modes(cast(LabelledTensor, labelled(data)))
    fit, options = pkgutil.resolve_name(f"polyad.{row.function}"), _arguments(row, flags)
    if "before_refits" in signature(fit).parameters:
        options["before_refits"] = partial(save, flags)
    found = fit(data, rank, sample_mode=sample_mode_of(row, flags), **options, **run_options(flags))
    _deliver(flags, getattr(found, "result", found), data, options.get("weights"))


def _rank(row: TensorModel, flags: dict[str, Any]) -> Any:
    """Return a number, "auto" or a list; or None where the error chooses."""
    text, takes_error = flags["rank"], "max_error" in row.flags
    if (text is None) == (flags["max_error"] is None):
        raise ValueError("give either --rank or --max-error" if takes_error else "--rank is needed")
    if text is None or not row.lists_ranks:
        return text if text is None else count(text, "--rank")
    if not all(map(str.isdecimal, parts := _LIST.split(text.strip().lower()))):
        other = "; or --max-error in its place" * takes_error
        raise ValueError(f"--model {row.name} needs a --rank such as 4,3,2, not {text!r}{other}")
    return int(parts[0]) if takes_error and len(parts) == 1 else [int(part) for part in parts]


def _arguments(row: TensorModel, flags: dict[str, Any]) -> dict[str, Any]:
    """Return the model's flags that were given, as the arguments of its call."""
    options = given(flags, "max_time", *row.flags) | read_corrections(flags)
    for name, parse in _PARSERS.items():
        if name in options:
            options[name] = parse(options[name])
    if "known" in options:
        options["known"] = read_known(flags)
    if "constraint" in options:
        options["constraints"] = _constraints(options.pop("constraint"))
    if "tie" in options:
        if flags["symmetric"]:
            raise ValueError("--symmetric ties all modes, so it cannot go with --tie")
        options["symmetric"] = [[*map(mode, group.split(","))] for group in options.pop("tie")]
    if "budget" in options:
        if flags["solver"] or flags["init"]:
            raise ValueError("--budget is that of the default search, so no --solver or --init")
        options["solver"] = polyad.solvers.Auto(budget=options.pop("budget"))
    return {name: value for name, value in options.items() if name not in ("device", "openfluor")}


def _constraints(texts: list[str]) -> dict[Any, str]:
    pairs = [text.rpartition("=") for text in texts]
    if not all(name for name, _, _ in pairs):
        raise ValueError("--constraint must name a mode and a shape, such as 1=unimodal")
    constraints = {mode(name): shape.strip().lower() for name, _, shape in pairs}
    if len(constraints) < len(pairs):
        raise ValueError("--constraint names a mode twice")
    return constraints


def _number(name: str, text: str, word: str | None = None) -> Any:
    """Return the number that a flag was given, or the one `word` that it also takes."""
    try:
        return word if text.lower() == word else float(text)
    except ValueError:
        raise ValueError(f"{spelled(name)} needs a number, not {text!r}") from None


def _one_or_list(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values


_PARSERS: dict[str, Any] = {
    "center": mode,
    "scale": mode,
    "ridge": partial(_number, "ridge", word="auto"),
    "raman_area": partial(_number, "raman_area", word="blank"),
    "scatter": lambda text: _one_or_list([_number("scatter", width) for width in text.split(",")]),
    "init": read_model,
    "weights": read_weights,
}


def _deliver(flags: dict[str, Any], result: TensorResult, data: Any, weights: Any = None) -> None:
    """Save first, so that the fit is safe however long the checks take."""

    def tables() -> "dict[str, pd.DataFrame]":
        ranks = {} if result.rank_table is None else {"ranks": result.rank_table}
        return result._tables() | ranks

    save(flags, result)
    if flags.get("openfluor"):
        from polyad.io.fluorescence import openfluor_text

        text = openfluor_text(result, name=flags["file"].stem).encode(errors="replace")
        write_all({flags["openfluor"]: methodcaller("write", text)}, flags)
    summary = result.summary() + [("Warning", message) for message in result.warnings]
    arguments = {} if weights is None else {"weights": weights}
    deliver(flags, result, result.certificate, summary, result._facts(), tables, data, arguments)


def couple(flags: dict[str, Any]) -> None:
    """Run `polyad couple`."""
    tensors, matrices = flags["files"], flags["matrix"] or ()
    flags = flags | {"files": (*tensors, *matrices), "file": tensors[0]}
    check_destinations(flags)
    if len(flags["files"]) < 2:
        raise ValueError("couple needs two or more files; give a table with --matrix")
    blocks = [read_for_tensor_model(path, given(flags, "absent")) for path in tensors]
    blocks += [read_table_block(path, flags) for path in matrices]
    result = polyad.decompose_coupled(
        blocks,
        count(flags["rank"], "--rank"),
        _one_or_list([*map(mode, flags["shared"].split(","))]),
        sample_mode=mode(flags["sample_mode"]),
        **given(flags, "nonnegative", "ridge", "max_time"),
        **run_options(flags),
    )
    _deliver(flags, result, blocks)


def certify(flags: dict[str, Any]) -> None:
    """Run `polyad certify`."""
    model, path = read_model(flags["model"]), flags["tensor"]
    if not path:
        refuse_options("certify without --tensor", **given(flags, *TENSOR, *CHOICE, "sample_mode"))
    row, entry = model_of(model), entry_of(model)
    if entry or (row and not row.is_certified_anew):
        refuse_options("this model", **given(flags, "tensor", "budget"))
        certificate = model.certificate_ if entry else model.certificate
    else:
        tensor = read_for_tensor_model(path, flags, model) if path else None
        sample_mode, budget = mode(flags["sample_mode"]), given(flags, "budget")
        certificate = polyad.certify(model, tensor, sample_mode=sample_mode, **budget)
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
