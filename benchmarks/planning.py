"""How long planning takes for a finished experiment. The stages that run a model leave placeholders.

python -m benchmarks.planning [--images 100000]
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

from benchmarks import generated
from benchmarks.scale import ROOT, measure
from iodpipe.config.yaml_files import read_config
from iodpipe.plan.project import Project
from iodpipe.storage import state

SOURCES = {"coco": "coco/train.json", "yolo": "coco/train2017"}


def write_data(images: int) -> None:
    generated.write_images(Path("coco"), images)
    generated.write_coco(Path(SOURCES["coco"]), images)
    Path("coco/classes.txt").write_text("\n".join(generated.NAMES))
    for index, image in enumerate(sorted(Path(SOURCES["yolo"]).iterdir())):
        image.with_suffix(".txt").write_text(f"{index % len(generated.NAMES)} 0.5 0.5 0.2 0.2\n" * 7)
    time.sleep(2)  # Newer files are read again.


def finish(config: Path) -> None:
    for job in (project := Project(read_config(config), config)).pending():
        if job.stage in ("ingest", "split"):
            measure(f"  {job.stage}", "iodpipe", *project.command(job))
        else:
            with state.recorded(job.out, job.out, 0):
                job.out.mkdir(parents=True)


def main(images: int) -> None:
    write_data(images)
    for name, source in SOURCES.items():
        config = Path(f"{name}.yaml")
        config.write_text(f"data: {{train: {source}, val: {source}}}\nsteps: 40+40\n")
        measure(f"{name}: iodpipe plan, the first time", "iodpipe", "plan", config)
        finish(config)
        measure(f"{name}: iodpipe plan, finished", "iodpipe", "plan", config, repeats=3)
        snakemake = ["snakemake", "--snakefile", ROOT / "Snakefile", "-n", "--configfile"]
        measure(f"{name}: snakemake -n, finished", *snakemake, config, repeats=3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--images", type=int, default=100_000)
    images = parser.parse_args().images
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main(images)
