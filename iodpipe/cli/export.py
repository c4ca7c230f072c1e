"""The command that takes a result away."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from iodpipe.messages.errors import UserError
from iodpipe.messages.progress import log
from iodpipe.storage.files import atomic, new_folder

Format = Literal["mmdet", "onnx", "coco"]


def export(
    source: Annotated[Path, Argument(help="A model folder, or a table of labels.")],
    out: Annotated[Path, Option(help="A new folder for mmdet, a .onnx file, or a .json file for COCO.")],
    to: Annotated[Format | None, Option(help="[default: as --out suggests]")] = None,
    image_root: Annotated[
        Path | None, Option(help="COCO's file names count from here. [default: --out's folder]")
    ] = None,
) -> None:
    """Write a model for mmdet or as ONNX, or labels as COCO JSON for review."""
    by_suffix: dict[str, Format] = {".onnx": "onnx", ".json": "coco"}
    to = to or by_suffix.get(out.suffix.lower(), "mmdet" if source.is_dir() else "coco")
    if to == "mmdet":
        with new_folder(out) as draft:
            from iodpipe.exchange.to_mmdet import write_mmdet

            write_mmdet(source, draft)
        return log.info(f"mmdet loads {out / 'config.py'} and {out / 'checkpoint.pth'}.")
    if by_suffix.get(out.suffix.lower()) != to:
        raise UserError(f"--out is {out}. Labels go to a .json file, and ONNX to a .onnx file.")
    if out.exists():  # It may hold a review.
        raise UserError(f"{out} already exists. Remove it, or choose another name.")
    with atomic(out) as draft:
        if to == "onnx":
            from iodpipe.exchange.to_onnx import write_onnx

            return write_onnx(source, draft)
        from iodpipe.exchange.to_coco import write_coco

        write_coco(source, draft, image_root or out.parent)
    return log.info(
        f"Save the reviewed file in {image_root or out.parent}/, and use it as a step with `complete: true`."
    )
