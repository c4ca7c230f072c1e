"""What both sides of a comparison get: the same settings, first weights and images."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch

from iodpipe.data import tables
from iodpipe.data.dataset import Dataset
from iodpipe.data.readers import read_listing
from iodpipe.data.split import split_step
from iodpipe.detectors import folder
from iodpipe.detectors.card import WEIGHTS, Card
from iodpipe.detectors.registry import DETECTORS
from iodpipe.training.settings import Training


@dataclass(frozen=True)
class Case:
    settings: Training
    folder: Path
    classes: list[str]
    paths: list[str]

    @staticmethod
    def make(
        folder: Path, source: Path, detector: str, recipe: str, batch: int | None, images: int
    ) -> "Case":
        """Under `paper`, whose turns hold few iterations, only images of the commonest size are used."""
        overrides = {"lr": 1e-6, "epochs": 10_000} | ({"batch_size": batch} if batch else {})
        # The last assigner is mmdet's own.
        settings = Training(
            detector=detector, recipe=recipe, train=overrides, assigner=DETECTORS[detector].assigners[-1]
        )
        data = Dataset.from_listing(read_listing(source), check_images=False)
        files = {Path(path).name: Path(path).absolute() for path in data.targets["image"]}
        content = json.loads(source.read_text(encoding="utf-8"))
        usable = [image for image in content["images"] if image["file_name"] in files]
        if recipe == "paper":
            ((size, _),) = Counter((image["width"], image["height"]) for image in usable).most_common(1)
            usable = [image for image in usable if (image["width"], image["height"]) == size]

        folder.mkdir()
        listed, boxes = [], []
        for index in range(images):
            image = usable[index % len(usable)]
            listed.append(image | {"id": index, "file_name": f"{index:05}.jpg"})
            (folder / listed[-1]["file_name"]).symlink_to(files[image["file_name"]])
            boxes += [
                box | {"image_id": index} for box in content["annotations"] if box["image_id"] == image["id"]
            ]
        boxes = [
            {"area": box["bbox"][2] * box["bbox"][3]} | box | {"id": at} for at, box in enumerate(boxes, 1)
        ]
        case = Case(settings, folder, data.classes, [str(folder / image["file_name"]) for image in listed])
        case.source.write_text(
            json.dumps({"images": listed, "annotations": boxes, "categories": content["categories"]})
        )
        own = Dataset.from_listing(read_listing(case.source), check_images=False)
        tables.write(case.labels, split_step(own, data.classes, 0, "all")[1], data.classes)
        return case

    @property
    def source(self) -> Path:
        return self.folder / "annotations.json"

    @property
    def labels(self) -> Path:
        return self.folder / "labels.parquet"

    def model(self, name: str, classes: list[str]) -> Path:
        """A folder with seeded weights, so that no network is needed."""
        given = self.settings
        card = Card(
            detector=given.detector,
            groups=[classes],
            recipe=given.train,
            assigner=given.assigner,
            seed=0,
            provenance={},
        )
        torch.manual_seed(0)
        detector = folder.untrained(card)
        for norm in detector.modules():
            if isinstance(
                norm, torch.nn.BatchNorm2d
            ):  # mmdet starts some at zero, and zeros multiply faster.
                norm.weight.data.fill_(0.7)
        (self.folder / name).mkdir()
        folder.save(self.folder / name, card, detector)
        return self.folder / name


def weights_of(model: Path) -> dict[str, torch.Tensor]:
    return safetensors.torch.load_file(model / WEIGHTS)
