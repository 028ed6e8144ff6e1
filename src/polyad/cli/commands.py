"""Turn the declared commands into Typer's."""

import importlib
from inspect import Parameter, Signature
from typing import Annotated, Any

import typer

import polyad
from polyad.cli.console import plain_errors, plain_warnings, spell_what_cannot_be_printed
from polyad.cli.declarations import DECLARED, Argument, Command
from polyad.cli.flags import EITHER, Option, spelled

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"polyad {polyad.__version__}")
        raise typer.Exit


_VERSION = typer.Option(
    "--version", callback=_show_version, help="Print the version.", is_eager=True
)


@app.callback()
def _polyad(version: Annotated[bool, _VERSION] = False) -> None:
    """Find the hidden components of a tensor or a data set, and whether they are unique."""
    spell_what_cannot_be_printed()


def _add(name: str, command: Command) -> None:
    def run(context: typer.Context, **options: Any) -> None:
        """The options gain "warnings": those that have been printed so far."""
        with plain_errors(bool(options.get("device"))), plain_warnings() as printed:
            if context.args:  # which a shell made of a pattern
                raise ValueError(
                    f"the argument {context.args[0]} is one too many; put a pattern of files in "
                    'quotation marks, such as "data/*.csv"'
                )
            work = getattr(importlib.import_module(f"polyad.cli.{command.module}"), name)
            work(options | {"warnings": printed})

    parameters = [
        Parameter("context", Parameter.KEYWORD_ONLY, annotation=typer.Context),
        *(_argument(*pair) for pair in command.arguments.items()),
        *(_option(*pair) for pair in command.flags.items()),
    ]
    run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    epilog, settings = (
        f"Example: polyad {name} {command.example}",
        {"allow_extra_args": command.takes_pattern},
    )
    app.command(name, help=command.help, epilog=epilog, context_settings=settings)(run)


def _argument(name: str, word: Argument) -> Parameter:
    complete = (lambda: word.choices) if word.choices else None
    argument = typer.Argument(help=word.help, metavar=word.metavar, autocompletion=complete)
    return Parameter(name, Parameter.KEYWORD_ONLY, default=argument, annotation=word.kind)


def _option(name: str, flag: Option) -> Parameter:
    kind, default, spellings = flag.kind, flag.default, flag.spellings or [spelled(name)]
    if kind == EITHER:
        spellings = [f"{spelled(name)}/{spelled(f'no_{name}')}"]
    elif flag.metavar is None:
        kind, default = bool, False
    looks: dict[str, Any] = {
        "help": flag.help,
        "metavar": flag.metavar,
        "rich_help_panel": flag.panel,
    }
    option = typer.Option(default, *spellings, min=flag.least, **looks)
    return Parameter(name, Parameter.KEYWORD_ONLY, default=option, annotation=kind)


for _name, _command in DECLARED.items():
    _add(_name, _command)
