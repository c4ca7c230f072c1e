"""The public data sets that the workflow can download. Enough is known of each to plan without it."""

from dataclasses import dataclass
from typing import NamedTuple


class Archive(NamedTuple):
    url: str
    md5: str | None = None
    """VOC's are those that torchvision lists. We know of no published checksum for COCO."""


class Split(NamedTuple):
    archives: list[Archive]
    source: str
    """Within the unpacked archives."""
    images: int


@dataclass(frozen=True)
class PublicData:
    folder: str
    """Under `data_root`, where a user's own copy would be unpacked."""
    classes: list[str]
    splits: dict[str, Split]


_COCO = "http://images.cocodataset.org"
_COCO_ANNOTATIONS = Archive(f"{_COCO}/annotations/annotations_trainval2017.zip")
_COCO_CLASSES = (  # By ascending id.
    "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,stop sign,"
    "parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,backpack,umbrella,handbag,"
    "tie,suitcase,frisbee,skis,snowboard,sports ball,kite,baseball bat,baseball glove,skateboard,surfboard,"
    "tennis racket,bottle,wine glass,cup,fork,knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,"
    "hot dog,pizza,donut,cake,chair,couch,potted plant,bed,dining table,toilet,tv,laptop,mouse,remote,"
    "keyboard,cell phone,microwave,oven,toaster,sink,refrigerator,book,clock,vase,scissors,teddy bear,"
    "hair drier,toothbrush"
)
_VOC = "https://thor.robots.ox.ac.uk/pascal/VOC/voc2007"
_VOC_CLASSES = (
    "aeroplane,bicycle,bird,boat,bottle,bus,car,cat,chair,cow,diningtable,dog,horse,motorbike,person,"
    "pottedplant,sheep,sofa,train,tvmonitor"
)

PUBLIC = {
    "coco2017": PublicData(
        "coco",
        _COCO_CLASSES.split(","),
        {
            split: Split(
                [_COCO_ANNOTATIONS, Archive(f"{_COCO}/zips/{split}2017.zip")],
                f"annotations/instances_{split}2017.json",
                images,
            )
            for split, images in [("train", 118_287), ("val", 5000)]
        },
    ),
    "voc2007": PublicData(
        "",
        _VOC_CLASSES.split(","),
        {
            split: Split(
                [Archive(f"{_VOC}/VOC{split}_06-Nov-2007.tar", md5)],
                f"VOCdevkit/VOC2007/ImageSets/Main/{split}.txt",
                images,
            )
            for split, md5, images in [
                ("trainval", "c52e279531787c972589f7e41ab4ae64", 5011),
                ("test", "b6e924de25625d8de591ea690078ad9f", 4952),
            ]
        },
    ),
}
