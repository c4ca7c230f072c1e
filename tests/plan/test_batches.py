"""Steps that each have their own data."""

import shutil
from pathlib import Path

import polars as pl
import pytest

from iodpipe.data.scenes import CLASSES
from iodpipe.detectors import thresholds
from iodpipe.evaluation.score import score_files
from iodpipe.messages.errors import UserError
from iodpipe.plan.project import Project
from iodpipe.storage.manifest import PUBLISHED, Manifest
from tests.samples import LEARNING, TINY, TINY_RCNN, edit_json, make_batch, make_scenes, read
from tests.stages import call, run_plan

BASE = {"train": TINY | LEARNING | {"epochs": 10}}
JANUARY, MARCH, MAY = ({"train": f"{month}/annotations.json"} for month in ("january", "march", "may"))
TWO = BASE | {"steps": [JANUARY | {"val": "val/annotations.json"}, MARCH]}
BASE_MODEL = "results/my/best/seed0/step0/model"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("batches"))
        for seed, (name, classes) in enumerate(
            {"january": CLASSES[:2], "val": CLASSES[:2], "march": ["cross"], "may": ["kite"]}.items()
        ):
            make_batch(folder / name, classes, seed)
        run_plan(TWO)
    return folder


@pytest.fixture(autouse=True)
def project(finished, here):
    shutil.copytree(finished, here, symlinks=True, dirs_exist_ok=True)


def table(step, name, method="best", experiment="my"):
    return pl.read_parquet(f"results/{experiment}/{method}/seed0/step{step}/{name}.parquet")


def held_out(step):
    return Path(Manifest.read(Path("results/my") / PUBLISHED).variants[0].data[step]["val"])


def scores(step, metric="AP", experiment="my"):
    rows = pl.read_parquet(f"results/{experiment}/metrics.parquet").filter(
        step=step, level="class", metric=metric
    )
    return dict(rows.select("scope", "value").rows())


def test_each_class_is_scored_only_where_it_is_labelled_and_a_hold_out_is_not_trained_on(capsys):
    found = table(1, "detections")
    held = {image for image in found["image"] if image.startswith("march")}
    assert len(held) == 4
    assert held.isdisjoint(table(1, "labels")["image"])
    assert found.filter(pl.col("image").is_in(held), pl.col("score") > 0.3, class_name="arch").height

    found.filter(~pl.col("image").is_in(held)).write_parquet("old.parquet")
    call("evaluate", "--truth=val/annotations.json", "--detections=old.parquet", "--out=old-scores.parquet")
    expected = dict(
        pl.read_parquet("old-scores.parquet").filter(metric="AP").select("class_name", "value").rows()
    )
    assert scores(1) == expected | {"cross": scores(1)["cross"]}
    assert min(expected.values()) > 0


def test_next_months_batch_reruns_nothing_and_needs_no_old_data(capsys):
    before = scores(1)
    for name in ("january", "val", "march"):
        shutil.rmtree(name)
    assert run_plan(TWO) == []
    ran = run_plan(TWO | {"steps": [*TWO["steps"], MAY]})
    assert [job.title for job in ran if "step 2" not in job.title] == []
    assert set(table(2, "candidates")["class_name"]) == {"arch", "ball", "cross"}
    assert (scores(1), list(scores(2))) == (before, ["kite"])
    earlier, now = (thresholds.read(Path(f"results/my/best/seed0/step{step}/model")) for step in (1, 2))
    assert now.items() >= earlier.items() and len(earlier) >= 2
    call("show", "results/my")
    assert "There is no validation data for arch, ball, cross." in capsys.readouterr().out
    call("report", "results/my")
    with pytest.raises(UserError, match="no validation image is labelled for arch, ball, cross"):
        call("guard", "results/my", "--max-loss=100")


def test_real_boxes_of_old_classes_win_and_a_review_is_final():
    call("export", "results/my/best/seed0/step1/labels.parquet", "--out=review.json")
    arch = table(1, "labels").filter(class_name="arch")
    cleared = arch["image"][0]

    def review(content):
        (image,) = (one["id"] for one in content["images"] if one["file_name"] == cleared)
        content["annotations"] = [
            box for box in content["annotations"] if (box["image_id"], box["category_id"]) != (image, 1)
        ]

    edit_json(Path("review.json"), review)
    reviewed = {"train": "review.json", "val": MARCH["train"]}
    quick = {"increment": {"epochs": 1}}
    run_plan(TWO | quick | {"steps": [TWO["steps"][0], reviewed]})
    labels = table(1, "labels")
    assert labels.group_by("image", "class_name").agg(pl.col("source").n_unique())["source"].max() == 1
    assert cleared in labels.filter(source="pseudo", class_name="arch")["image"]

    run_plan(TWO | quick | {"steps": [TWO["steps"][0], reviewed | {"complete": True}]})
    assert set(table(1, "labels")["source"]) == {"annotation"}
    assert (
        table(1, "labels").filter(class_name="arch").height == arch.filter(pl.col("image") != cleared).height
    )


@pytest.mark.slow
def test_a_review_as_a_further_step_keeps_the_hold_out():
    call("export", "results/my/best/seed0/step1/labels.parquet", "--out=review.json")
    ran = run_plan(TWO | {"steps": [*TWO["steps"], {"train": "review.json", "complete": True}]})
    assert [job.title for job in ran if "step 2" not in job.title] == []
    assert held_out(2) == held_out(1)
    assert list(scores(2)) == CLASSES[:3]
    call("report", "results/my")


def test_a_hold_out_scores_no_old_class_on_images_that_were_trained_on():
    make_batch(Path("again"), CLASSES[:3], 0)  # January's images, now with one more class.
    ran = run_plan(
        TWO | {"steps": [TWO["steps"][0], {"train": "again/annotations.json"}], "increment": {"epochs": 1}}
    )
    (parts,) = (job.out for job in ran if job.stage == "hold-out")
    assert set(pl.read_parquet(parts / "val/boxes.parquet")["class_name"]) == {"cross"}
    assert [job for job in ran if job.title.startswith("base")] == []


@pytest.mark.parametrize(
    ("classes", "more"), [(3, {}), (3, {"val": MARCH["train"]}), (2, {"complete": True})]
)
def test_an_earlier_hold_out_is_never_trained_on_under_another_name(classes, more):
    make_batch(Path("again"), CLASSES[:classes], 0, 30)  # January's 24 images, and six more.
    run_plan(
        {"steps": [JANUARY, {"train": "again/annotations.json"} | more], "train": TINY, "methods": "finetune"}
    )
    scored = {Path(image).name for image in pl.read_parquet(held_out(0) / "images.parquet")["image"]}
    trained = {Path(image).name for image in table(1, "labels", "finetune")["image"]}
    assert len(scored) >= 4
    assert len(trained) >= 18
    assert scored.isdisjoint(trained)


@pytest.mark.slow
def test_after_a_review_one_model_labels_each_class_and_old_images_are_no_obstacle():
    def teachers(config, step):
        jobs = Project(config | {"methods": "psedet"}, Path("next.yaml")).jobs.values()
        return [job.title[-1] for job in jobs if job.stage == "label" and f"step {step}," in job.title]

    steps = [*TWO["steps"], MARCH | {"complete": True}]
    assert teachers(TWO | {"steps": [*steps, MAY]}, 3) == ["0", "2"]
    run_plan(
        TWO | {"steps": steps, "methods": [{"name": "best", "old_images": 1}], "increment": {"epochs": 1}}
    )
    assert len(teachers({"start": "results/my/best/seed0/step2/model", "steps": [MAY]}, 1)) == 2


def test_annotations_or_an_empty_folder_that_are_left_behind_count_as_gone():
    for image in Path("january").glob("*.jpg"):
        image.unlink()
    project = Project(TWO, Path("my.yaml"))
    assert (project.pending(), project.errors) == ([], {})
    edit_json(Path(JANUARY["train"]), lambda content: content["annotations"].pop())
    with pytest.raises(UserError, match="can't be read"):
        Project(TWO, Path("my.yaml"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"methods": [{"name": "best", "old_images": 2}]}, "best seed 0 step 1 would have to be trained"),
        ({"methods": "joint"}, "joint seed 0 would have to be trained"),
        ({"steps": [{"train": "typo"}]}, "typo doesn't exist"),
    ],
)
def test_what_must_fail_is_known_before_any_job(change, message):
    shutil.rmtree("march")
    (error,) = Project(TWO | change, Path("my.yaml")).errors
    assert message in error


def test_notices_and_a_steps_own_classes():
    make_batch(Path("rich"), CLASSES[2:], 7)
    step = {"train": "rich/annotations.json", "val": "rich/annotations.json", "classes": ["star", "kite"]}
    config = {
        "start": BASE_MODEL,
        "steps": [step],
        "methods": [{"name": "best", "old_images": 2}],
    }
    notices = " ".join(Project(config, Path("next.yaml")).notices)
    assert all(text in notices for text in ("learns star, kite.", "24 image(s) of rich", "has no old images"))


def test_a_few_old_boxes_dont_make_a_whole_hold_out_labelled_for_their_class():
    make_batch(Path("mixed"), ["arch", "cross"], 5, 40)
    edit_json(
        Path("mixed/annotations.json"),
        lambda c: c.update(annotations=[box for box in c["annotations"] if box["image_id"] % 2]),
    )
    call("ingest", "mixed/annotations.json", "--out=data")
    call("hold-out", "data", "--fraction=0.5", "--partial=arch", "--unscored=cross", "--out=parts")
    held = pl.read_parquet("parts/val/images.parquet")["image"]
    perfect = read(make_scenes(Path("same"), 40, 5)).boxes.with_columns(
        pl.col("image").str.replace("same", "mixed")
    )
    perfect.filter(pl.col("image").is_in(held.implode())).write_parquet("perfect.parquet")
    assert score_files([Path("parts/val")], Path("perfect.parquet")).filter(metric="AP")[
        "value"
    ].to_list() == pytest.approx([100])

    def options(**more):
        jobs = Project(
            {"steps": [JANUARY, {"train": "mixed/annotations.json"} | more]}, Path("x")
        ).jobs.values()
        return {word for job in jobs if job.stage == "hold-out" for word in job.command}

    assert "--partial=arch" in options() - options(complete=True)


@pytest.mark.slow
def test_old_images_keep_their_boxes_and_get_the_new_classes_from_an_intermediate_model():
    config = TWO | {"methods": [{"name": "best", "old_images": 5}]}
    run_plan(config)
    old = table(1, "labels").filter(pl.col("image").str.starts_with("january"))
    assert 5 <= old["image"].n_unique() <= 10
    assert set(old.select("class_name", "source", "step").rows()) == {
        ("arch", "annotation", 0),
        ("ball", "annotation", 0),
        ("cross", "pseudo", 1),
    }

    shutil.rmtree("january")
    assert run_plan(config) == []
    run_plan(config | {"steps": [*TWO["steps"], MAY], "name": "later"})
    assert {Path(image).parent.name for image in table(2, "labels", experiment="later")["image"]} == {
        "march",
        "may",
    }


def test_a_start_model_is_step_0_and_its_ancestors_label_their_own_classes():
    last = Path("results/my/best/seed0/step1/model")
    shutil.copytree(last, "copy")

    def teachers(start):
        jobs = Project(
            {"start": str(start), "steps": [MAY], "methods": "psedet"}, Path("next.yaml")
        ).jobs.values()
        return sum(job.stage == "label" for job in jobs)

    assert (teachers(last), teachers("copy")) == (2, 1)
    run_plan(
        {
            "name": "next",
            "start": {"model": str(last), "val": "val/annotations.json"},
            "steps": [MAY],
            "train": {"epochs": 1},
        }
    )
    assert scores(0, experiment="next") == {name: scores(1)[name] for name in CLASSES[:2]}
    assert set(table(1, "candidates", experiment="next").select("class_name", "step").rows()) == {
        (name, 0) for name in CLASSES[:3]
    }


@pytest.mark.slow
def test_fachd_from_a_model_without_prototypes_needs_its_images():
    run_plan(
        {
            "name": "first",
            "steps": [JANUARY],
            "detector": "faster_rcnn",
            "methods": "psedet",
            "train": TINY_RCNN,
        }
    )
    start, config = (
        {"model": "results/first/psedet/seed0/step0/model"},
        {"steps": [MARCH], "methods": "fachd", "shard_size": 10},
    )
    with pytest.raises(UserError, match=r"start\.train"):
        run_plan(config | {"start": start})
    run_plan(config | {"start": start | JANUARY})
    model = Path("results/my/fachd/seed0/step1/model")
    assert {file.name for file in model.iterdir()} == {
        "model.json",
        "weights.safetensors",
        "history.parquet",
        "thresholds.json",
    }
    assert Path(f"{model}-features/prototypes.safetensors").exists()
    assert not Project(config | {"start": str(model), "steps": [MAY]}, Path("next.yaml")).errors


def test_joint_takes_all_batches():
    run_plan(TWO | {"methods": "joint", "train": TINY})
    assert set(table(1, "labels", "joint")["class_name"]) == set(CLASSES[:3])


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"start": "nowhere"}, "nowhere doesn't exist"),
        ({"steps": [MAY | {"classes": ["kit"]}]}, "Did you mean 'kite'"),
        ({"old_images": 3}, "belongs to a method"),
        ({"start": "january"}, "not a model folder"),
        ({"start": {"model": BASE_MODEL, "classes": ["arch"]}}, "use `keep`"),
        ({"start": {"model": BASE_MODEL, "keep": ["arch"], "drop": ["ball"]}}, "not both"),
        ({"start": {"model": BASE_MODEL, "drop": CLASSES[:2]}, "name": "b"}, "every class"),
        ({"start": "results/my/best/seed0/step1/model"}, "this run would replace"),
        (
            {"start": "results/my/best/seed0/step1/model", "name": "b", "detector": "faster_rcnn"},
            "is a gfl",
        ),
        ({"steps": [JANUARY, MARCH | {"val": "val/annotations.json"}]}, "step 1.val: .* no box of step 1's"),
        ({"steps": [JANUARY, {"train": "march/renamed.json"}]}, "'Arch', and the model knows 'arch'"),
    ],
)
def test_faults_are_named(config, message):
    Path("march/renamed.json").write_text(Path(MARCH["train"]).read_text().replace("cross", "Arch"))
    with pytest.raises(UserError, match=message):
        Project({"steps": [MAY]} | config, Path("my.yaml"))


def test_best_keeps_class_statistics_wherever_it_can_get_them():
    def has_means(**config):
        project = Project(config, Path("next.yaml"))
        assert not project.errors
        return any(job.stage == "class-statistics" for job in project.jobs.values())

    start = {"model": BASE_MODEL}
    assert Path(start["model"], "class_statistics.safetensors").exists()
    assert has_means(start=start | JANUARY, steps=[MARCH])
    assert not has_means(start=start, steps=[MARCH])
    shutil.rmtree("january")
    assert has_means(**TWO)
    shutil.rmtree("results/_store/class-statistics")
    assert not has_means(**TWO)
