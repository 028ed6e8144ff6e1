"""The command that checks a saved model against its data."""

import sys
from pathlib import Path
from typing import Any

import polyad
from polyad.cli.flags import CHOICE, ONLY_SAMPLES, given, mode
from polyad.cli.output import (
    check_destinations,
    for_the_shell,
    show,
    validation_facts,
    validation_tables,
    write_results,
)
from polyad.cli.samples import read_for_model
from polyad.cli.tensor_files import read_for_tensor_model, read_model
from polyad.io.files import refuse_options
from polyad.models.access import file_layout
from polyad.models.registry import FLAGS, entry_of
from polyad.multiway.registry import model_of


def validate(flags: dict[str, Any]) -> None:
    """Run `polyad validate`."""
    check_destinations(flags)
    model = read_model(flags["model"])
    data, arguments = _read(model, flags)
    is_cut = (row := model_of(model)) and row.reads == "slices"  # by the reader
    found = polyad.validate(
        model,
        data,
        sample_mode=0 if is_cut else mode(flags["sample_mode"]),
        random_state=flags["seed"],
        progress=sys.stderr.isatty(),
        **arguments,
    )
    validation = for_the_shell(found)

    def page() -> str:
        from polyad.plots.report import validation_report

        return validation_report(f"polyad: {Path(flags['file']).name}", validation)

    write_results(flags, page, lambda: validation_tables(validation))
    show(flags, validation.summary(), validation_facts(validation))


def _read(model: Any, flags: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Return the data, and what else the model's fit was given."""
    if not ((entry := entry_of(model)) and entry.command):
        refuse_options("a tensor", **given(flags, *ONLY_SAMPLES))
        return read_for_tensor_model(flags["file"], flags, model), {}
    refuse_options("this model", **given(flags, "time", *CHOICE))
    columns = {name: column for name, column in file_layout(model).items() if name in FLAGS}
    data, arguments = read_for_model(entry, flags | columns, model)
    return data.X, arguments
