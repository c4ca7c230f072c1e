"""Tables for a terminal and for a spreadsheet, in which users' text stays text."""

import re
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    import polars as pl


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Any]], left: Sequence[int] = (0,)) -> None:
    """Columns are aligned right, but for those in `left`. Nothing is cut to fit a narrow terminal."""
    table = Table(box=box.SIMPLE_HEAD)
    for index, heading in enumerate(headings):
        table.add_column(_text(heading), justify="left" if index in left else "right")
    for row in rows:
        table.add_row(*map(_text, row))
    Console(width=10_000, file=sys.stdout).print(table)


def _text(value: Any) -> Text:
    return Text(re.sub(r"[\x00-\x1f\x7f-\x9f]", "\ufffd", "" if value is None else str(value)))


def csv(rows: "pl.DataFrame") -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    import polars as pl

    text = pl.col(pl.String, pl.Categorical).cast(pl.String)
    return rows.with_columns(text.str.replace(r"^(\s*[=+\-@]|[\t\r])", "'${1}")).write_csv()
