"""Random edits, moves, deletions, damage and cleaning, from two working folders that share one store."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import polars as pl
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from PIL import Image

from iodpipe.detectors.card import WEIGHTS
from iodpipe.storage.manifest import PUBLISHED, STORE, Manifest
from tests import stubs
from tests.samples import edit_json, make_batch
from tests.stages import call

FOLDERS, STEPS = st.sampled_from(["a", "b"]), st.integers(0, 1)


def outcome(folder):
    found = {}
    for file in sorted(folder.glob("finetune/**/*.*")):
        found[file.relative_to(folder)] = (
            pl.read_parquet(file).rows() if file.suffix == ".parquet" else file.read_text()
        )
    return found, pl.read_parquet(folder / "metrics.parquet").rows()


class Store(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        (self.root / "results").mkdir()
        self.batches = {name: ["data/0", "data/1"] for name in "ab"}
        self.last, self.damaged, self.moves = {}, set(), 0
        for step, name in enumerate(["arch", "ball"]):
            make_batch(self.root / f"a/data/{step}", [name], step, 10)
        shutil.copytree(self.root / "a", self.root / "b")  # The same paths, sizes and mtimes.
        for name in "ab":
            (self.root / name / "results").symlink_to("../results")

    def teardown(self):
        shutil.rmtree(self.root)

    def batch(self, folder, step):
        return self.root / folder / self.batches[folder][step]

    def has_all_data(self, folder):
        return all(self.batch(folder, step).exists() for step in (0, 1))

    @initialize()
    def first_runs(self):
        for folder in "ab":
            self.run(folder)

    @rule(folder=FOLDERS)
    def run(self, folder):
        config = {
            "name": folder,
            "steps": [{"train": f"{at}/annotations.json"} for at in self.batches[folder]],
        }
        with contextlib.chdir(self.root / folder):
            errors = stubs.run(config).errors
        if self.has_all_data(folder):
            assert not errors
            with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
                shutil.copytree(self.root / folder / "data", "data")
                stubs.run(config)
                self.last[folder] = outcome(Path("results", folder))
            self.damaged -= set(self.models(folder))
        assert all("gone" in error or "doesn't exist" in error for error in errors)
        if not errors:
            files, expected = outcome(self.root / "results" / folder), self.last[folder]
            assert self.weights(files) == self.weights(expected)
            assert files == expected or not self.has_all_data(folder)

    @staticmethod
    def weights(found):
        return [content for name, content in found[0].items() if name.name == WEIGHTS]

    @rule(folder=FOLDERS, step=STEPS, image=st.integers(0, 9), labels=st.booleans())
    def edit_unseen(self, folder, step, image, labels):
        """The mtime is set back."""
        if not self.has_all_data(folder):
            return
        file = self.batch(folder, step) / ("annotations.json" if labels else f"{image:06}.jpg")
        before = file.stat()
        if labels:
            edit_json(file, lambda content: content["annotations"][image % 2]["bbox"].reverse())
        else:
            Image.open(file).rotate(180).save(file)
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
        self.run(folder)

    @rule(folder=FOLDERS, step=STEPS)
    def move(self, folder, step):
        if not self.batch(folder, step).exists():
            return
        old, self.moves = self.batch(folder, step), self.moves + 1
        self.batches[folder][step] = f"data/moved {self.moves}"
        old.rename(self.batch(folder, step))
        models = self.models(folder)
        self.run(folder)
        assert self.models(folder) == models

    @rule(folder=FOLDERS, step=STEPS)
    def delete(self, folder, step):
        shutil.rmtree(self.batch(folder, step), ignore_errors=True)

    @rule(turn=st.integers(0, 200))
    def damage(self, turn):
        """Any file of any output, in an order that no digest decides."""
        files = []
        for folder in "ab":
            manifest = Manifest.read(self.root / "results" / folder / PUBLISHED)
            for out in (self.root / artifact.path for artifact in manifest.artifacts):
                files += [file for file in (out, *sorted(out.rglob("*"))) if file.is_file()]
        file = files[turn % len(files)]
        os.truncate(file, file.stat().st_size // 2)
        self.damaged.add(file.parent)

    @rule(folder=FOLDERS)
    def clean(self, folder):
        with contextlib.chdir(self.root / folder):
            call("clean", "--remove")

    def models(self, folder):
        return sorted(
            self.root / at for at in Manifest.read(self.root / "results" / folder / PUBLISHED).models
        )

    @invariant()
    def no_model_in_use_is_lost(self):
        for folder, expected in self.last.items():
            assert self.weights(outcome(self.root / "results" / folder)) == self.weights(expected)
            for model in self.models(folder):
                assert model.is_relative_to(self.root / STORE)
                assert model in self.damaged or (model / WEIGHTS).read_text() in self.weights(expected)


@pytest.mark.parametrize("examples", [2, pytest.param(25, marks=pytest.mark.slow)])
def test_every_result_equals_a_run_from_scratch_and_no_model_is_lost(monkeypatch, examples):
    stubs.use_stubs(monkeypatch)
    run_state_machine_as_test(Store, settings=settings(max_examples=examples, stateful_step_count=12))
