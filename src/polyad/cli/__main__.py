"""`python -m polyad.cli` is the `polyad` command."""

from polyad.cli import main

if __name__ == "__main__":
    main()
