"""Which of the box detectors that mmdet ships can be built, can predict and can train, as planning finds.

python -m benchmarks.zoo RESULTS.jsonl

It goes on where RESULTS.jsonl ends. Configs with the same model and preprocessing are tried once.
"""

import argparse
import json
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import mmdet

from iodpipe.exchange import mmdet_configs
from iodpipe.messages.errors import UserError

SHIPPED = Path(mmdet.__file__).parent / ".mim/configs"
OTHER_TASKS = {
    *("_base_", "common", "reid", "sort", "deepsort", "strongsort", "bytetrack", "ocsort", "qdtrack"),
    *("masktrack_rcnn", "mask2former_vis", "mask2former", "maskformer", "panoptic_fpn", "solo", "solov2"),
}
"""Folders of fragments, trackers, and models that give masks and no box of their own."""


def fault_of(file: Path, known: dict[str, str]) -> str:
    try:
        config = mmdet_configs.read_config(file)
        key = repr((config.get("model"), mmdet_configs.tested_on(config)["pipeline"]))
        if key not in known:
            known[key] = mmdet_configs.recipe_of(file, config)[2]
    except UserError as error:
        return str(error).replace(str(file), "it")
    return known[key]


def main(results: Path) -> None:
    warnings.simplefilter("ignore")
    faults = dict(map(json.loads, results.read_text().splitlines())) if results.exists() else {}
    known: dict[str, str] = {}
    for file in sorted(SHIPPED.rglob("*.py")):
        name = file.relative_to(SHIPPED)
        if name.parts[0] not in OTHER_TASKS and str(name) not in faults:
            faults[str(name)] = fault_of(file, known)
            with results.open("a") as out:
                print(json.dumps([str(name), faults[str(name)]]), file=out)
    by_family: dict[str, Counter[str]] = defaultdict(Counter)
    for name, fault in faults.items():
        by_family[name.partition("/")[0]][fault[:150]] += 1
    for family, counts in by_family.items():
        for fault, count in counts.items():
            if fault:
                print(f"{family}: {count} of {counts.total()}: {fault}")
    print(f"{sum(not fault for fault in faults.values())} of {len(faults)} work")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("results", type=Path)
    main(parser.parse_args().results)
