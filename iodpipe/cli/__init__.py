"""Parsing and printing. A command imports its libraries only when it runs, so `--help` starts at once."""

import sys

from iodpipe.messages.errors import plain_errors


def main() -> None:
    from iodpipe.cli.server import hand_over

    if (status := hand_over()) is not None:
        sys.exit(status)
    run()


def run() -> None:
    from iodpipe.cli.app import app

    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    with plain_errors():
        app(prog_name="iodpipe")
