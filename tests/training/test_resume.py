import os
import resource
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

from iodpipe.data import tables
from iodpipe.data.scenes import CLASSES
from iodpipe.data.split import split_step
from iodpipe.detectors.detector import Detector
from iodpipe.messages.errors import UserError
from iodpipe.runtime import hardware
from iodpipe.training.watch import LossWatch
from tests.programs import iodpipe, wait_for
from tests.samples import TINIES, TINY_FOUNDATION, make_scenes, read, some
from tests.stages import call


@pytest.fixture(autouse=True)
def labels(here, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)  # CUDA's gradients aren't deterministic.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    tables.write(
        here / "labels.parquet", split_step(read(make_scenes(here / "scenes", 16)), CLASSES, 0, "all")[1]
    )


def command(out, detector="gfl", minutes=0, **overrides):
    """By default 12 iterations, four to an epoch, which warm up and then drop."""
    recipe = TINIES[detector] | {"epochs": 3, "warmup": 7, "drop_after": [2]} | overrides
    options = [
        f"--detector={detector}",
        f"--checkpoint-minutes={minutes}",
        "--set",
        str(recipe).replace("None", "null"),
    ]
    return ["train", "labels.parquet", f"--out={out}", *options]


def crash(words, after, how=None):
    note = LossWatch.note

    def noting(self, *args):
        if self.done == after:
            how() if how else 1 / 0
        note(self, *args)

    with pytest.MonkeyPatch.context() as patch, pytest.raises((ZeroDivisionError, UserError)) as error:
        patch.setattr(LossWatch, "note", noting)
        call(*words)
    return str(error.value)


def result(out):
    return Path(out, "weights.safetensors").read_bytes(), tables.read(
        Path(out, "history.parquet"), {}
    ).rows.rows()


@pytest.mark.parametrize(
    ("detector", "more"),
    some(
        ("gfl", TINY_FOUNDATION | {"augment": {"scale": [0.6, 1.6], "crop": 0.5, "colour": 0.3}}),
        ("gfl", {"optimizer": "SGD"}),
        ("faster_rcnn", {"augment": {"crop": 0.5}}),
        ("deformable_detr", {"dropout": 0.1}),
    ),
)
def test_a_resumed_training_ends_with_the_same_bytes(detector, more, capsys):
    call(*command("whole", detector, minutes=9, **more))
    for after in (3, 9):
        crash(command("broken", detector, **more), after)
    call(*command("broken", detector, **more))
    assert "Resuming after iteration 9 of 12" in capsys.readouterr().err
    assert result("broken") == result("whole")
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize(
    "damage",
    some(lambda data: data[:999_999] + b"flip" + data[1_000_003:], lambda data: data[:-99], lambda _: b""),
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(damage, capsys):
    crash(command("model"), 6)
    _, newest = sorted(Path(".model.checkpoints").iterdir())
    newest.write_bytes(damage(newest.read_bytes()))
    call(*command("model"))
    assert "Resuming after iteration 5" in capsys.readouterr().err


def test_other_settings_or_labels_start_over(capsys):
    crash(command("model"), 6)
    crash(command("model", lr=0.002), 1)
    tables.write(Path("labels.parquet"), tables.read(Path("labels.parquet"), tables.LABELS).rows[1:])
    crash(command("model"), 1)
    assert "Resuming" not in capsys.readouterr().err


def test_sigterm_saves_at_once_while_threads_are_loading(monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(hardware, "loader_threads", lambda _: 2)
        said = crash(command("model", minutes=9), 5, lambda: os.kill(os.getpid(), signal.SIGTERM))
        assert "Stopped after iteration 6, and saved" in said
    call(*command("model"))
    assert "Resuming after iteration 6" in capsys.readouterr().err


@pytest.mark.slow
def test_two_processes_resume_after_a_kill_and_leave_no_orphan():
    words = ["--gpus=2", *command("broken", epochs=12)]
    with subprocess.Popen([sys.executable, "-m", "iodpipe", *words], stderr=subprocess.PIPE) as run:
        wait_for(lambda: list(Path().glob(".broken.checkpoints/*.pt")))
        run.kill()
        run.communicate(timeout=30)  # The pipe closes when the last process has gone.
    assert "Resuming" in iodpipe(*words).stderr
    iodpipe("--gpus=2", *command("whole", minutes=9, epochs=12))
    assert result("broken") == result("whole")


@pytest.mark.parametrize(
    "words", [command("out"), command("out", minutes=9), ["ingest", "scenes/annotations.json", "--out=out"]]
)
def test_a_full_disk_is_named_and_leaves_nothing_that_looks_whole(words):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000 if words[0] == "train" else 3000, before[1]))
    try:
        with pytest.raises(UserError, match=r"out.* can't be written: File too large"):
            call(f"--title={words[0]}", *words)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert [path for path in Path().rglob("*") if "out" in str(path) and path.is_file()] == []


def test_running_out_of_memory_names_the_setting(monkeypatch):
    from iodpipe.cli import main

    monkeypatch.setattr(LossWatch, "note", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    monkeypatch.setattr("iodpipe.cli.app.app", lambda **_: call(*command("model")))
    with pytest.raises(SystemExit, match=r"Out of memory.*`images_per_pass`"):
        main()


def test_tensorboard_gets_the_losses():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    call(*command("model", minutes=9), "--tensorboard=board")
    logged = [(event.step, event.value) for event in EventAccumulator("board").Reload().Scalars("loss")]
    assert logged == [(step, pytest.approx(loss)) for step, _, loss, *_ in result("model")[1]]


def test_fp16_has_a_scaler_that_resumes_and_a_detr_stays_in_fp32(monkeypatch, capsys):
    monkeypatch.setattr(hardware, "half_precision", lambda _: torch.float16)
    monkeypatch.setattr(
        torch.amp, "GradScaler", partial(torch.amp.GradScaler, growth_interval=1, growth_factor=8)
    )
    small = {"epochs": 1, "drop_after": [1], "image_size": 64}
    call(*command("whole", minutes=9, **small))
    crash(command("broken", **small), 2)
    (saved,) = sorted(Path().glob(".broken.checkpoints/*.pt"))[-1:]
    assert torch.load(saved)["parts"][-1]["scale"] != 2**12
    call(*command("broken", **small))
    assert result("broken") == result("whole") and "fp16" in capsys.readouterr().err
    call(*command("detr", "deformable_detr", minutes=9, **small))
    assert "fp32" in capsys.readouterr().err


def test_a_pass_fits_the_free_memory_and_is_halved_when_that_runs_out(monkeypatch, capsys):
    seen, losses = [], Detector.named("gfl").losses

    def with_room_for_one(self, pixels, *rest):
        seen.append(len(pixels))
        if len(pixels) > 1:
            raise torch.OutOfMemoryError
        return losses(self, pixels, *rest)

    once = {"epochs": 1, "drop_after": [1]}
    call(*command("single", minutes=9, **once), "--images-per-pass=1")
    monkeypatch.setattr(Detector.named("gfl"), "losses", with_room_for_one)
    monkeypatch.setattr(hardware, "free_memory", lambda _: 3 * 96**2 * Detector.bytes_per_pixel)
    call(*command("halved", minutes=9, **once))
    assert seen[:2] == [2, 1] and max(seen[1:]) == 1 and "Memory ran out" in capsys.readouterr().err
    assert result("halved") == result("single")
