"""The command that looks into a table."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from iodpipe.cli.parameters import Json
from iodpipe.messages.errors import UserError
from iodpipe.messages.progress import log
from iodpipe.stages.parameters import SOURCE_HELP
from iodpipe.storage.files import atomic, new_folder

if TYPE_CHECKING:
    import polars as pl

    from iodpipe.inspection.dump import Dump, Filter

ROWS_ON_SCREEN, PICTURES = 100, 12
Score = Annotated[float | None, Option(min=0, max=1, help="Only the boxes within these scores.")]


def inspect(
    table: Annotated[Path, Argument(help="Labels, candidates, detections or any other of our tables.")],
    classes: Annotated[list[str] | None, Option("--class", help="Only this class; repeat for more.")] = None,
    min_score: Score = None,
    max_score: Score = None,
    source: Annotated[
        Literal["annotation", "pseudo", "rejected"] | None,
        Option(help="Only real boxes, kept or rejected candidates."),
    ] = None,
    image: Annotated[str | None, Option(help="Only the images whose path contains this.")] = None,
    rows: Annotated[bool, Option("--rows", help="List the rows themselves.")] = False,
    diff: Annotated[Path | None, Option(help="Compare with this second dump.")] = None,
    truth: Annotated[
        list[Path] | None, Option(help=f"Score against these annotations; may be repeated. {SOURCE_HELP}")
    ] = None,
    sheet: Annotated[Path | None, Option(help="Draw a contact sheet into this .png or .jpg file.")] = None,
    draw: Annotated[Path | None, Option(help="Draw images at full size into this new folder.")] = None,
    limit: Annotated[
        int | None,
        Option(
            min=1,
            help=f"How many. [default: {ROWS_ON_SCREEN} rows on a screen, or {PICTURES} pictures]",
        ),
    ] = None,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    as_json: Json = False,
) -> None:
    """Look at a label dump: counts per class, rows, pictures, a difference, or its quality."""
    import polars as pl

    from iodpipe.inspection import questions
    from iodpipe.inspection.dump import Dump, Filter

    if sum(map(bool, (rows or diff, truth, sheet, draw))) > 1 or (as_csv and as_json):
        raise UserError(
            "Give one of --rows, --diff, --truth, --sheet and --draw, and one of --csv and --json."
        )
    if min_score is not None and max_score is not None and min_score > max_score:
        raise UserError("--min-score is over --max-score, so no box could pass.")
    dump, wanted = Dump.open(table), Filter(tuple(classes or ()), min_score, max_score, source, image)
    try:
        dump.require_classes(wanted.classes)
        if sheet or draw:
            return _draw(dump, wanted, limit or PICTURES, sheet, draw)
        if truth:
            answer = questions.against_truth(dump, truth, wanted).lazy()
        elif diff and rows:
            answer = (
                questions.differing_rows(dump, Dump.open(diff), wanted)
                .lazy()
                .filter(~pl.col("shared"))
                .drop("shared")
            )
        elif diff:
            answer = questions.difference(dump, Dump.open(diff), wanted).lazy()
        elif rows or not dump.has_boxes:
            answer = wanted.apply(dump.own)
        else:
            answer = questions.per_class(dump, wanted).lazy()
        for_screen = (rows or not dump.has_boxes) and not (as_csv or as_json)
        return _print(answer, limit or (ROWS_ON_SCREEN if for_screen else None), as_csv, as_json)
    except pl.exceptions.PolarsError as error:
        raise UserError(f"{table} can't be read so: {str(error).splitlines()[0]}") from None


def _print(answer: "pl.LazyFrame", limit: int | None, as_csv: bool, as_json: bool) -> None:
    from iodpipe.messages import printing

    found = (answer.head(limit + 1) if limit else answer).collect()
    if limit and found.height > limit:
        log.info(f"These are the first {limit} rows. Raise --limit for more.")
        found = found.head(limit)
    if as_csv or as_json:
        return print(printing.csv(found) if as_csv else found.write_json() + "\n", end="")
    words = [index for index, kind in enumerate(found.dtypes) if not kind.is_numeric()]
    return printing.print_table(found.columns, (list(map(_short, row)) for row in found.iter_rows()), words)


def _short(value: Any) -> Any:
    return (f"{value:.3f}" if 0 < abs(value) < 1 else f"{value:.1f}") if isinstance(value, float) else value


def _draw(dump: "Dump", wanted: "Filter", count: int, sheet: Path | None, folder: Path | None) -> None:
    from iodpipe.inspection import drawing, gallery

    if sheet and (sheet.suffix.lower() not in (".png", ".jpg", ".jpeg") or count > 400):
        raise UserError("--sheet takes a .png or .jpg file, and a --limit of at most 400.")
    tiles = gallery.tiles(dump, wanted, count, 400 if sheet else None)
    if not tiles:
        raise UserError(f"{dump.file} has no such box, so there is nothing to draw.")
    if sheet:
        if sheet.is_symlink() or (sheet.exists() and not drawing.is_sheet(sheet)):
            raise UserError(
                f"--sheet would replace {sheet}, which isn't a sheet of ours. Choose another name."
            )
        with atomic(sheet) as draft:
            page = drawing.sheet([(tile.picture(), tile.caption) for tile in tiles], gallery.LEGEND)
            drawing.save_sheet(page, draft)
    if folder:
        with new_folder(folder) as draft:
            names = drawing.file_names([tile.path for tile in tiles])
            for tile in tiles:
                drawing.save(tile.picture(), draft / names[tile.path])
    log.info(f"{len(tiles)} images are in {sheet or folder}")
