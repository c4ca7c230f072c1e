"""The demo's data: coloured shapes on cluttered backgrounds, several classes to an image."""

import colorsys
import json
import math
import random
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from iodpipe.messages.progress import Progress

Outline = list[tuple[float, float]]


def _radial(radii: list[float], repeats: int) -> Outline:
    count = len(radii) * repeats
    angles = [2 * math.pi * i / count for i in range(count)]
    return [(r * math.sin(a), -r * math.cos(a)) for r, a in zip(radii * repeats, angles, strict=True)]


def _cross(arm: float) -> Outline:
    corner = [(-arm, -1), (arm, -1), (arm, -arm)]
    turns = [1, 1j, -1, -1j]
    return [(z.real, z.imag) for turn in turns for z in (complex(*point) * turn for point in corner)]


# Each class has an outline and a hue. A class shares its hue with another, so colour alone can't tell them.
_KINDS: dict[str, tuple[Outline, float]] = {
    "arch": ([(-1, 1), (-1, -1), (1, -1), (1, 1), (0.4, 1), (0.4, -0.2), (-0.4, -0.2), (-0.4, 1)], 0.0),
    "ball": (_radial([1], 24), 0.33),
    "cross": (_cross(0.33), 0.62),
    "kite": (_radial([1], 4), 0.0),
    "star": (_radial([1, 0.45], 5), 0.33),
    "wedge": ([(0, -1), (1, 1), (-1, 1)], 0.62),
}
CLASSES = list(_KINDS)


def generate(folder: Path, count: int, size: int, seed: int) -> None:
    """Write `count` images of long side `size`, and `annotations.json` in COCO's format."""
    rng = random.Random(seed)
    images, annotations = [], []
    progress = Progress(count, "scenes")
    for index in range(count):
        image = _background(rng, size, round(size * rng.choice([0.75, 1])))
        for name, bbox in _draw_objects(rng, image):
            annotations.append({"image_id": index, "category_id": CLASSES.index(name), "bbox": bbox})
        image.save(folder / f"{index:06}.jpg", quality=92)
        images.append({"id": index, "file_name": f"{index:06}.jpg", "width": size, "height": image.height})
        progress.advance()
    content = {
        "images": images,
        "categories": [{"id": index, "name": name} for index, name in enumerate(CLASSES)],
        "annotations": [{"id": index, **box} for index, box in enumerate(annotations, 1)],
    }
    (folder / "annotations.json").write_text(json.dumps(content))


def _colour(hue: float, saturation: float, value: float) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue % 1, saturation, value))


def _background(rng: random.Random, width: int, height: int) -> Image.Image:
    patches = [_colour(rng.random(), rng.uniform(0, 0.3), rng.uniform(0.15, 0.6)) for _ in range(16)]
    image = Image.fromarray(np.array(patches, np.uint8).reshape(4, 4, 3)).resize((width, height))
    for _ in range(rng.randint(2, 6)):
        ends = [rng.uniform(0, side) for side in (width, height, width, height)]
        ImageDraw.Draw(image).line(ends, _colour(rng.random(), 0.5, rng.uniform(0.3, 0.9)), rng.randint(1, 2))
    return image


def _draw_objects(rng: random.Random, image: Image.Image) -> list[tuple[str, list[float]]]:
    drawn = []
    taken: list[tuple[float, float, float]] = []
    for name in rng.choices(CLASSES, k=rng.randint(4, 8)):
        radius = image.width * rng.uniform(0.08, 0.17)
        spots = ([rng.uniform(radius, side - radius) for side in image.size] for _ in range(20))
        free = (at for at in spots if all(math.dist(at, (x, y)) > radius + r for x, y, r in taken))
        if (spot := next(free, None)) is None:
            continue
        taken.append((spot[0], spot[1], radius))
        outline, hue = _KINDS[name]
        stretch = np.array([rng.uniform(0.75, 1), rng.uniform(0.75, 1)])
        points = np.array(outline) * stretch * radius + spot
        colour = _colour(hue + rng.uniform(-0.06, 0.06), rng.uniform(0.55, 1), rng.uniform(0.7, 1))
        ImageDraw.Draw(image).polygon(points.ravel().tolist(), colour)
        drawn.append((name, np.r_[points.min(axis=0), np.ptp(points, axis=0)].round(2).tolist()))
    return drawn
