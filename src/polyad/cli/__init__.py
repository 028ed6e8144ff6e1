"""The command line. Nothing numerical is imported until a command runs."""

from polyad.cli.commands import app


def main() -> None:
    """Run the `polyad` command."""
    app(prog_name="polyad")
