"""Thin commands. Each imports its stage only when it runs, so `--help` and table stages start at once."""

import sys

from iodpipe.errors import explanation


def main() -> None:
    from iodpipe.cli.app import app

    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="iodpipe")
    except Exception as error:
        if message := explanation(error):
            sys.exit(f"Error: {message}")
        raise
