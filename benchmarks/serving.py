"""The Python call beside the bare model, and the peak memory of `predict` on a short and a long video.

python -m benchmarks.serving MODEL IMAGE [--frames 1000 10000]
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.scale import measure

TURNS = 40


def calls(folder: Path, image: Path) -> None:
    """The bare model gets a batch that is ready, and its boxes stay on the device."""
    import torch

    import iodpipe
    from iodpipe.data import canvas, images
    from iodpipe.detectors import branched

    model, bare = iodpipe.load(folder, "cpu"), branched.load(folder)[1].place(torch.device("cpu")).eval()
    array = images.decode(str(image))
    fitted = canvas.resized(array, canvas.fitted((array.shape[1], array.shape[0]), bare.recipe))
    pixels, sizes = map(torch.from_numpy, canvas.stack([fitted]))
    sides: dict[str, Callable[[], object]] = {
        "the bare model": torch.inference_mode()(lambda: bare.detect(pixels, sizes)),
        "predict, an array": lambda: model.predict(array),
        "predict, a path": lambda: model.predict(image),
    }
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(TURNS):
        for name, side in sides.items():
            started = time.perf_counter()
            side()
            seconds[name].append(time.perf_counter() - started)
    medians = {name: statistics.median(own) for name, own in seconds.items()}
    for name, median in medians.items():
        print(f"{name:<20}{1000 * median:>7.1f} ms {median / medians['the bare model']:>6.2f}x")


def videos(folder: Path, image: Path, lengths: list[int]) -> None:
    import numpy as np

    from iodpipe.data import images, video

    with tempfile.TemporaryDirectory() as scratch:
        for frames in lengths:
            with video.writer(clip := Path(scratch, f"{frames}.mp4"), 25) as add:
                still = images.decode(str(image))
                for frame in range(frames):
                    add(np.roll(still, frame, axis=1))
            measure(f"{frames} frames", "iodpipe", "predict", folder, clip, f"--out={clip}.parquet")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("image", type=Path)
    parser.add_argument("--frames", type=int, nargs="*", default=[1000, 10_000])
    given = parser.parse_args()
    videos(given.model, given.image, given.frames)  # First, since a child's peak memory starts from ours.
    calls(given.model, given.image)
