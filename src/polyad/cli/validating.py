"""The command that checks a saved model against its data."""

from typing import Any

import polyad
from polyad.cli.flags import given, run_options
from polyad.cli.output import (
    check_destinations,
    for_the_shell,
    show,
    validation_facts,
    validation_tables,
    write_results,
)
from polyad.cli.samples import read_for_model
from polyad.cli.tensor_files import read_for_tensor_model, read_model, sample_mode_of
from polyad.models.access import file_layout
from polyad.models.registry import FLAGS, entry_of
from polyad.multiway.registry import model_of


def validate(flags: dict[str, Any]) -> None:
    """Run `polyad validate`."""
    check_destinations(flags)
    model = read_model(flags["model"])
    if (entry := entry_of(model)) and entry.command:
        (data, *_), arguments = read_for_model(
            entry, flags | given(file_layout(model), *FLAGS), model
        )
    else:
        data, arguments = read_for_tensor_model(flags["file"], flags, model), {}
    arguments |= run_options(flags) | {"sample_mode": sample_mode_of(model_of(model), flags)}
    validation = for_the_shell(polyad.validate(model, data, **arguments))

    def page(title: str) -> str:
        from polyad.plots.report import validation_report

        return validation_report(title, validation)

    write_results(flags, page, lambda: validation_tables(validation))
    show(flags, validation.summary(), validation_facts(validation))
