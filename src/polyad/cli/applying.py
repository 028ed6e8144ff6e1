"""The command `polyad apply`."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import polyad
from polyad.algebra.cp import CP
from polyad.cli.flags import CORRECTIONS, given
from polyad.cli.output import Writer, check_destinations, show, write_all
from polyad.cli.samples import read_for_model
from polyad.cli.tensor_files import read_corrections, read_for_tensor_model, read_model
from polyad.data.spectra import from_spectra
from polyad.io.audio import read_audio, write_audio
from polyad.io.export import write_csv
from polyad.io.files import refuse_options, suffix_of
from polyad.models.access import file_layout, task_table
from polyad.models.registry import Entry, entry_of
from polyad.multiway.projection import sample_table
from polyad.multiway.registry import model_of
from polyad.tensors.labelled import Axis, as_labelled


def apply(flags: dict[str, Any]) -> None:
    """Run `polyad apply`."""
    check_destinations(flags)
    model, output = read_model(flags["model"]), flags["output"]
    wanted = ".wav" if suffix_of(flags["file"]) == ".wav" else ".csv"
    if output.suffix.lower() not in (wanted, ".txt", ""):
        raise ValueError(f"apply writes {wanted} files here, so name the output OUT{wanted}")
    if not hasattr(model, "handle_unknown"):
        refuse_options("this model", **given(flags, "handle_unknown"))
    entry = entry_of(model)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", polyad.PolyadWarning)
        table = (
            _on_samples(entry, model, flags)
            if entry and entry.command
            else _on_tensor(model, flags)
        )
    writers: dict[Path, Writer] = {output: partial(write_csv, table)}
    if wanted == ".wav":
        samples, rate = read_audio(flags["file"])
        sources = from_spectra(table.to_numpy(), rate, len(samples)).T
        writers = {
            output.with_name(f"{output.stem}-{j}.wav"): partial(write_audio, source, rate)
            for j, source in enumerate(sources)
        }
        if taken := [path for path in writers if path.exists()]:  # the user never typed its name
            raise ValueError(f"{taken[0]} exists already; remove it, or choose another --output")
    write_all(writers, flags)
    names = list(map(str, writers))
    show(flags, [("Wrote", name) for name in names], {"files": names})


def _by_component(values: Any, index: pd.Index | None, title: str = "component") -> pd.DataFrame:
    return pd.DataFrame(values, index).add_prefix(f"{title}_")


def _on_samples(entry: Entry, model: Any, flags: dict[str, Any]) -> pd.DataFrame:
    flags = flags | given(file_layout(model), "covariates")
    (X, index, _, _), arguments = read_for_model(entry, flags, model)
    if flags["handle_unknown"]:
        model.handle_unknown = flags["handle_unknown"]
    if entry.reads == "ratings":
        return task_table(model, X)
    if not hasattr(model, "predict_proba"):
        return _by_component(model.transform(X), index)
    table = _by_component(model.predict_proba(X, **arguments), index, "probability")
    if entry.is_sequential:
        table.insert(0, "state", model.predict(X, **arguments))
        filtered = _by_component(model.filter_proba(X, **arguments), index, "filtered")
        return pd.concat([table, filtered], axis=1)
    table.insert(0, "component", model.predict(X, **arguments))
    return table.assign(log_likelihood=model.score_samples(X, **arguments))


def _on_tensor(model: Any, flags: dict[str, Any]) -> pd.DataFrame:
    """Score new samples on a decomposition's other factors."""
    tensor, row = read_for_tensor_model(flags["file"], flags, model), model_of(model)
    refuse_options("this model", **given(flags, *CORRECTIONS.keys() - (row.flags if row else ())))
    if row:
        return getattr(model, row.projection)(tensor, **read_corrections(flags))
    if isinstance(model, CP):  # a bare model, which knows nothing of its fit
        model, cp = polyad.CPDecomposition(model.rank), model
        model.cp_, model.n_components_, model.n_features_in_ = cp, cp.rank, cp.shape[1]
    samples = labelled.axes[0] if (labelled := as_labelled(tensor)) else Axis("row")
    return sample_table(model.transform(tensor), samples, "component")
