"""The command `polyad fit`."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd

import polyad
from polyad.cli.flags import count, given, run_options, spelled
from polyad.cli.model_tables import print_tables, table_facts
from polyad.cli.output import check_destinations, deliver, on_device, save
from polyad.cli.remembered import layout_of
from polyad.cli.samples import check_no_gaps, fit_arguments, read_data
from polyad.io.files import optional_module, refuse_options, suffix_of
from polyad.models.access import (
    error_tables,
    highlights,
    keep_file_layout,
    likelihood_facts,
    measures_of_components,
)
from polyad.models.registry import COMMANDS, ENTRIES, FLAGS, Entry
from polyad.models.selection import fit_best
from polyad.runtime.arguments import check_count
from polyad.runtime.blocks import file_mapping, is_dask
from polyad.runtime.summaries import Summary, abridged

_LARGEST_SCORED = 2e7
"""With more samples, the summary leaves out the likelihood, which would take another pass."""


def fit(flags: dict[str, Any]) -> None:
    """Run `polyad fit`."""
    entry = _chosen_entry(flags)
    _check_size_is_given(entry, flags)
    counts = _counts(flags)
    model = _estimator(entry, flags | {"n_components": "auto"} if counts else flags)
    check_destinations(flags)
    data, arguments = fit_arguments(entry, read_data(entry, flags), flags)
    outcomes = arguments.pop("outcomes", None)
    for flag in entry.flags:
        if flag.lists == "items" and flag.keyword in arguments:
            model.set_params(**{flag.keyword: arguments.pop(flag.keyword)})
    X = _prepared(entry, data.X, flags["device"])
    with _cluster(flags["scheduler"]), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", polyad.PolyadWarning)
        if counts:
            model = fit_best(model, X, counts, flags["blrt"], **arguments)
        else:
            model.fit(X, **arguments)
        related = {} if outcomes is None else {"outcomes": _outcomes(model, X, outcomes, arguments)}
        facts = _facts(entry, model, None if is_dask(X) else X, arguments)
    if data.vocabulary is not None:
        model.vocabulary_ = data.vocabulary
    keep_file_layout(model, layout_of(entry, flags, data.X))
    named = all(isinstance(name, str) for name in getattr(data.X, "columns", [0]))
    if named and not entry.has_ids:
        # `apply` finds the columns by name, also where the estimator saw none.
        model.feature_names_in_ = np.asarray(data.X.columns, dtype=object)
    doubts = dict.fromkeys(str(warning.message) for warning in caught)  # partitions are read often
    summary = _summary(model, facts) + [("Warning", doubt) for doubt in doubts]
    shown = related | ({"selection": model.selection_} if counts else {})
    if "covariates" in arguments and model.n_components_ > 1:
        shown["odds ratios"] = model.odds_ratios()
    tables = cache(lambda: _tables(model, X) | shown)  # the report and the folder share them
    save(flags, model)  # first, so that the fit is safe however long the checks take
    certificate = model.certificate_
    save(flags, model)  # again, with the error bars, which took the data
    deliver(flags, model, certificate, summary, facts | table_facts(shown), tables, X, arguments)
    if not flags["json"]:
        print_tables(shown)


def _chosen_entry(flags: dict[str, Any]) -> Entry:
    """Return the model that a command line names, and refuse the options of other models."""
    entries = [entry for entry in ENTRIES if entry.command == flags["kind"]]
    if not entries:
        raise ValueError(f"the model must be one of {', '.join(COMMANDS)}, not {flags['kind']!r}")
    entry = next((e for e in entries if e.chosen_by and flags[e.chosen_by]), entries[0])
    for name in given(flags, *FLAGS, "device"):
        if not _takes(entry, name):
            other = next((other for other in entries if _takes(other, name)), entry)
            hint = f"with {spelled(entry.chosen_by)}" if entry.chosen_by else ""
            hint = f"without {spelled(other.chosen_by)}" if other.chosen_by else hint
            message = f"{spelled(name)} does not apply to {entry.command}"
            raise ValueError(message if other is entry else f"{message} {hint}")
    return entry


def _takes(entry: Entry, name: str) -> bool:
    return entry.takes_device if name == "device" else FLAGS[name] in entry.flags


def _check_size_is_given(entry: Entry, flags: dict[str, Any]) -> None:
    if entry.reads == "ratings":  # its components are the labels
        for flag, name in (("-k", "n_components"), ("--blrt", "blrt")):
            if flags[name] is not None:
                raise ValueError(f"{flag} does not apply to {entry.command}")
    elif flags["n_components"] is None:
        raise ValueError("give the number of components, as in -k 3, -k 1-6 or -k auto")


def _counts(flags: dict[str, Any]) -> range | None:
    """Return the numbers of components of `-k 1-6`, or None for a single one."""
    if not (ends := re.fullmatch(r"\s*(\d+)\s*[-–:]\s*(\d+)\s*", flags["n_components"] or "")):
        if flags["blrt"]:
            raise ValueError("--blrt compares numbers of components; give a range, such as -k 1-6")
        return None
    first, last = (check_count(int(end), "each end of -k", "") for end in ends.groups())
    if first > last:
        raise ValueError(f"the range of -k must rise, as in {last}-{first}")
    return range(first, last + 1)


def _outcomes(model: Any, X: Any, outcomes: pd.DataFrame, arguments: dict[str, Any]) -> Any:
    weights = {name: value for name, value in arguments.items() if name.endswith("_weight")}
    return model.distal_outcomes(X, outcomes, **weights)


def _estimator(entry: Entry, flags: dict[str, Any]) -> Any:
    options = run_options(flags)
    for flag in entry.flags:
        if flags[flag.name] and not flag.names_column:
            options[flag.keyword] = flag.convert(flags[flag.name])
    if entry.for_sound and suffix_of(flags["file"]) == ".wav":
        options = {**entry.for_sound, **options}
    if flags["n_components"] is not None:
        options["n_components"] = count(flags["n_components"], "-k")
    kind, limits = entry.estimator(), given(flags, "max_iter", "tol")
    lacking = {name: limits[name] for name in limits if name not in signature(kind).parameters}
    refuse_options(f"the model {entry.command}", **lacking)
    return kind(**options, **limits)


def _prepared(entry: Entry, X: Any, device: str | None) -> Any:
    check_no_gaps(entry, X)
    if device:
        return on_device(np.asarray(X), device)
    whole = (
        isinstance(X, pd.DataFrame)
        and X.columns.equals(pd.RangeIndex(X.shape[1]))
        and X.dtypes.nunique() == 1
    )
    return X.to_numpy() if whole and file_mapping(X.to_numpy()) else X


@contextmanager
def _cluster(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    distributed = optional_module("distributed", "dask", "--scheduler")
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        client = distributed.Client(address, timeout=5)
    except OSError:
        raise OSError(
            f"no Dask scheduler answers at {address}; start one with 'dask scheduler'"
        ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=20)
        except TimeoutError:
            raise OSError(
                f"the scheduler has no workers; start one with 'dask worker {address}'"
            ) from None
        yield


def _facts(entry: Entry, model: Any, X: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    facts = {
        "model": entry.command,
        "n_components": model.n_components_,
        "n_samples": round(model.n_samples_),
        "status": "converged" if model.converged_ else "iteration_limit",
    }
    if X is not None and model.n_samples_ <= _LARGEST_SCORED:
        facts |= likelihood_facts(model, X, **arguments)
    return facts


def _summary(model: Any, facts: dict[str, Any]) -> Summary:
    summary = [
        (
            "Model",
            f"{type(model).__name__} with {model.n_components_} components, from "
            f"{facts['n_samples']:,} samples",
        )
    ]
    if "log_likelihood" in facts:
        bic = f", BIC {facts['bic']:.2f}" if "bic" in facts else ""
        summary.append(("Fit", f"log-likelihood {facts['log_likelihood']:.3f}{bic}"))
    summary.append(("Status", facts["status"].replace("_", " ")))
    name, values = next(model.to_dataframes()["components"].items())
    if name != "start_probability":
        summary.append((str(name).capitalize(), abridged(values)))
    return summary + highlights(model)


def _tables(model: Any, X: Any) -> dict[str, pd.DataFrame]:
    tables, errors = model.to_dataframes(), error_tables(model)
    components = tables["components"].join(errors.pop("components").add_suffix("_error"))
    components = components.join(measures_of_components(model, X))
    tables |= {"components": components}
    if hasattr(model, "selection_"):
        tables["selection"] = model.selection_
    return dict(tables | {f"{name} error": table for name, table in errors.items()})
