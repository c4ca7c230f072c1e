"""The commands that take a result away."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from iodpipe.messages.errors import UserError, abridged
from iodpipe.messages.progress import log
from iodpipe.storage.files import atomic, new_folder

Format = Literal["mmdet", "onnx", "coco", "yolo"]


def export(
    source: Annotated[Path, Argument(help="A model folder, or a table of labels.")],
    out: Annotated[
        Path, Option(help="A new folder for mmdet or YOLO, a .onnx file, or a .json file for COCO.")
    ],
    to: Annotated[Format | None, Option(help="[default: as --out suggests]")] = None,
    image_root: Annotated[
        Path | None, Option(help="COCO's file names count from here. [default: --out's folder]")
    ] = None,
) -> None:
    """Write a model for mmdet or as ONNX, or labels as COCO JSON or a YOLO data set."""
    by_suffix: dict[str, Format] = {".onnx": "onnx", ".json": "coco"}
    to = to or by_suffix.get(out.suffix.lower(), "mmdet" if source.is_dir() else "coco")
    if to == "mmdet":
        with new_folder(out) as draft:
            from iodpipe.exchange.to_mmdet import write_mmdet

            write_mmdet(source, draft)
        return log.info(f"mmdet loads {out / 'config.py'} and {out / 'checkpoint.pth'}.")
    if to == "yolo":
        if image_root:
            raise UserError("--image-root is for COCO. A YOLO folder holds copies of its images.")
        from iodpipe.exchange.to_yolo import write_yolo

        write_yolo(source, out)
        return log.info(
            f"Train from {out / 'data.yaml'}. Its `val` is the training images, until you change it."
        )
    if by_suffix.get(out.suffix.lower()) != to:
        raise UserError(
            f"--out is {out}. Labels go to a .json file, or with `--to yolo` to a folder, "
            "and ONNX to a .onnx file."
        )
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


def edit_classes(
    model: Annotated[Path, Argument(help="A model folder.")],
    out: Annotated[Path, Option(help="The new model's folder.")],
    rename: Annotated[list[str] | None, Option(help="OLD=NEW. Classes with one new name are merged.")] = None,
    drop: Annotated[list[str] | None, Option(help="A class that the model should no longer find.")] = None,
) -> None:
    """Rename, merge or drop a model's classes. The options may be repeated."""
    from iodpipe.methods.edit_classes import edit_classes

    log.info(f"{out} has the classes {abridged(edit_classes(model, rename or [], drop or [], out), 24)}.")
