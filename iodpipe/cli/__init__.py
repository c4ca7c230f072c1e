"""Thin commands. Each imports its stage only when it runs, so `--help` and table stages start at once."""

import sys

from iodpipe.errors import UserError

_NO_LIBGL = (
    "OpenCV needs libGL, which this machine lacks. Use the build that doesn't:\n"
    "  pip uninstall -y opencv-python && pip install --force-reinstall --no-deps opencv-python-headless"
)


def main() -> None:
    from iodpipe.cli.app import app

    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="iodpipe")
    except UserError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}")
    except ImportError as error:
        if "libGL" not in str(error):
            raise
        sys.exit(f"Error: {_NO_LIBGL}")
