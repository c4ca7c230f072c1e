"""Each stage's state, for an experiment that is planned, running or finished."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import get_args

from iodpipe.messages.printing import print_table
from iodpipe.storage.manifest import PLANNED, PUBLISHED, Manifest, in_store
from iodpipe.storage.state import State, last_line, state


def show_status(folder: Path) -> None:
    manifest = Manifest.read(folder / (PLANNED if (folder / PLANNED).exists() else PUBLISHED))
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    active = []
    for artifact in manifest.artifacts:
        now = state(out := in_store(folder, artifact.path))
        counts[artifact.stage][now] += 1
        if now in ("running", "stopped", "damaged"):
            active.append((now, f"{artifact.stage} {artifact.title}", last_line(out)))
    states = get_args(State)
    ready = (folder / PUBLISHED).exists() and Manifest.read(folder / PUBLISHED) == manifest
    done = sum(own["done"] for own in counts.values())
    print(
        f"{manifest.name}: {done} of {len(manifest.artifacts)} jobs are done.",
        *["Its results are ready."] * ready,
    )
    print_table(
        ["stage", *states], ([stage, *(own[name] or "" for name in states)] for stage, own in counts.items())
    )
    if active:
        print_table(["state", "job", "last line"], sorted(active), left=(0, 1, 2))
