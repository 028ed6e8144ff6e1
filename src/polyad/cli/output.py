"""Print results, and write files so that a failure leaves every earlier one whole."""

import json
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

import polyad
from polyad.certificates.certificate import Certificate, with_unstable
from polyad.cli.flags import run_options
from polyad.cli.remedies import in_shell_words
from polyad.io.archive.npz import write_archive
from polyad.io.files import replacing
from polyad.runtime.summaries import Summary, as_text
from polyad.tensors.labelled import LabelledTensor

if TYPE_CHECKING:
    import pandas as pd

    from polyad.validation.report import Validation

Writer = Callable[[IO[bytes]], Any]
Tables = Callable[[], "dict[str, pd.DataFrame]"]


def check_destinations(flags: dict[str, Any]) -> None:
    """Refuse, before any work, outputs that cannot be written or would replace an input."""
    taken = _inputs(flags)
    for name in ("output", "report", "openfluor", "tables"):
        if (path := flags.get(name)) is None:
            continue
        if path.exists() and path.is_dir() != (name == "tables"):
            raise ValueError(f"--{name} {path} is {'not ' * (name == 'tables')}a folder")
        if name != "tables" and not path.absolute().parent.is_dir():
            raise ValueError(f"the folder of --{name} {path} does not exist")
        _refuse_overlap(path, taken)
        taken.append(path)


def _inputs(flags: dict[str, Any]) -> list[Any]:
    names = "file", "model", "weights", "blank", "absorbance"
    known = [text.partition("=")[2] for text in flags.get("known") or () if "=" in text]
    return [flags[name] for name in names if flags.get(name)] + [*flags.get("files", ()), *known]


def _is_among(path: Path, others: list[Any]) -> bool:
    """Whether a file is one of the others, also through a link or in another letter case."""
    return any(
        os.path.realpath(path) == os.path.realpath(other)
        or (path.exists() and os.path.exists(other) and path.samefile(other))
        for other in others
    )


def _refuse_overlap(path: Path, others: list[Any]) -> None:
    if _is_among(path, others):
        raise ValueError(f"{path} is an input or another output; choose a different name")


def write_all(writers: Mapping[Path, Writer], flags: dict[str, Any]) -> None:
    """Write every file under a temporary name, and only then rename them all."""
    with ExitStack() as stack:
        for path, write in writers.items():
            _refuse_overlap(path, _inputs(flags))
            file = stack.enter_context(replacing(path))
            write(file)
            file.flush()


def save(flags: dict[str, Any], fitted: Any) -> None:
    """Write the model, if that was asked for."""
    if flags["output"]:
        write_all({flags["output"]: partial(write_archive, fitted)}, flags)


def deliver(
    flags: dict[str, Any],
    fitted: Any,
    certificate: Certificate,
    summary: Summary,
    facts: dict[str, Any],
    tables: Tables,
    data: Any,
    arguments: dict[str, Any],
) -> None:
    """Check the fit to some `data` and `arguments`, write what was asked for, and print it."""
    validation, lines = None, certificate.summary(summary)
    if flags["validate"]:
        validation = for_the_shell(polyad.validate(fitted, data, **run_options(flags), **arguments))
        for component, reason in validation.components["reason"].items():
            certificate = with_unstable(certificate, [component] if reason else [], reason)
        checked = [line for line in validation.summary() if line[0] != "Unstable"]
        lines = certificate.summary([*checked, *summary])
        facts = facts | {"validation": validation_facts(validation)}

    def all_tables() -> "dict[str, pd.DataFrame]":
        found = tables()
        found["components"]["stable"] = stability(certificate, len(found["components"]))
        return found | (validation_tables(validation) if validation else {})

    def page(title: str) -> str:
        from polyad.plots.report import report

        given = {"X": data, **arguments}
        return report(
            title, fitted, given, _in_shell_words(lines), certificate, all_tables(), validation
        )

    write_results(flags, page, all_tables)
    show(flags, lines, facts | certificate_facts(certificate))


def stability(certificate: Certificate, count: int) -> list[str]:
    """Say of each component whether it is stable. "yes" is for those that were checked."""
    known = dict.fromkeys(certificate.interpretable_components, "yes")
    known |= dict.fromkeys(certificate.unstable_components, "no")
    return [known.get(component, "unknown") for component in range(count)]


def write_results(flags: dict[str, Any], page: Callable[[str], str], tables: Tables) -> None:
    """Write the report and the tables that were asked for."""
    writers: dict[Path, Writer] = {}
    if flags["report"]:
        text = page(f"polyad: {Path(flags['file']).name}")
        writers[flags["report"]] = methodcaller("write", text.encode(errors="replace"))
    stale: list[Path] = []
    if flags["tables"]:
        from polyad.io.table_folder import plan_tables

        # `polyad validate` adds to the tables of the fit.
        folder, adds = flags["tables"], bool(flags.get("model"))
        contents, stale = plan_tables(folder, tables(), keep_earlier=adds)
        folder.mkdir(parents=True, exist_ok=True)
        writers |= {path: methodcaller("write", data) for path, data in contents.items()}
    write_all(writers, flags)
    for path in stale:
        if not _is_among(path, [*_inputs(flags), flags["output"] or path.parent, *writers]):
            path.unlink()


def for_the_shell(validation: "Validation") -> "Validation":
    """Return a validation whose checks and notes name flags."""
    checks = validation.checks.assign(meaning=validation.checks["meaning"].map(in_shell_words))
    return replace(validation, checks=checks, notes=tuple(map(in_shell_words, validation.notes)))


def validation_tables(validation: "Validation") -> "dict[str, pd.DataFrame]":
    """Return what `--tables` writes of a validation."""
    return {
        "replication": validation.components,
        "samples": validation.samples,
        "checks": validation.checks,
    }


def validation_facts(validation: "Validation") -> dict[str, Any]:
    """Return what `--json` says of a validation."""
    outliers = validation.samples.index[validation.samples["outlier"]]
    return {
        "components": validation.components.to_dict("records"),
        "outliers": [label if isinstance(label, int) else str(label) for label in outliers],
        "checks": validation.checks.to_dict("index"),
        "held_out": validation.held_out,
        "rivals": [{"score": r.score, "components": r.components} for r in validation.rivals],
        "notes": validation.notes,
    }


def certificate_facts(certificate: Certificate) -> dict[str, Any]:
    """Return what `--json` says of a certificate."""
    names = (
        "verdict",
        "reason",
        "locally_unique",
        "generically_unique",
        "condition_number",
        "interpretable_components",
        "unstable_components",
        "why_unstable",
        "error_model",
        "caveat",
        "skipped",
        "notes",
    )
    return {name: getattr(certificate, name) for name in names}


def show(flags: dict[str, Any], summary: Summary, facts: dict[str, Any]) -> None:
    """Print the summary or the JSON object. Warnings go to standard error."""
    printed, summary = flags.get("warnings", []), _in_shell_words(summary)
    warnings = [line for line in summary if line[0] == "Warning" and line[1] not in printed]
    if warnings:
        sys.stderr.write(as_text(warnings) + "\n")
    if flags["json"]:
        messages = [*printed, *(message for _, message in warnings)]
        text = _as_json(facts | {"warnings": messages})
    else:
        text = as_text([line for line in summary if line[0] != "Warning"])
    sys.stdout.write(text + "\n")


def _in_shell_words(summary: Summary) -> Summary:
    """A topic's line holds the user's own words, and no remedy."""
    return [
        (heading, text if heading.startswith("Topic ") else in_shell_words(text))
        for heading, text in summary
    ]


def _as_json(facts: dict[str, Any]) -> str:
    """JSON has no infinity and no NaN, so reading it back turns those into null."""
    text = json.dumps(facts, default=methodcaller("tolist"))
    return json.dumps(json.loads(text, parse_constant=lambda _: None))


def on_device(array: Any, device: str) -> Any:
    """Return a NumPy array as a torch tensor on a device, with any labels that it has."""
    if isinstance(array, LabelledTensor):
        return replace(array, data=on_device(array.data, device))
    if not isinstance(array, np.ndarray):
        raise ValueError("--device needs a dense array that fits in memory")
    try:
        import torch
    except ImportError:
        raise ImportError("--device needs PyTorch; install it first") from None
    try:
        return torch.asarray(np.array(array), device=device)
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"--device {device} is not available: {error}") from None
