"""The whole workflow, under Snakemake, with a model that trains in seconds."""

import json
import os
import re
import shutil
from itertools import pairwise
from pathlib import Path

import polars as pl
import pytest
from safetensors.numpy import load_file

from iodpipe.data import scenes, tables
from iodpipe.detectors.registry import DETECTORS
from iodpipe.methods.method import Method
from iodpipe.methods.presets import PRESETS
from iodpipe.storage.files import sole_writer
from tests.programs import ROOT, blocks, iodpipe, snakemake
from tests.samples import TINY, TINY_RCNN, edit_json, make_scenes, move_a_box, some
from tests.stages import call, stored

CONFIG = {
    "name": "tiny",
    "data": {"train": "my data/train/annotations.json", "val": "my data/val/annotations.json"},
    "steps": "2+1+1",  # arch, ball; cross; kite
    "methods": ["psedet", "joint"],
    "train": TINY | {"epochs": 8, "lr": 0.003, "backbone_lr_scale": 1},
    "threads": 1,
    "shard_size": 20,
}
STEPS = Path("results/tiny/psedet/seed0")


def make_data(folder):
    make_scenes(folder / "my data/train", 40)
    make_scenes(folder / "my data/val", 10, seed=1)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    make_data(folder := tmp_path_factory.mktemp("finished"))
    return folder, snakemake(folder, CONFIG, quiet=True)


@pytest.fixture
def project(finished, here):
    """A copy of the finished run, somewhere else and with new mtimes."""
    shutil.copytree(finished[0], here, symlinks=True, dirs_exist_ok=True, copy_function=shutil.copy)
    return here


def jobs(output):
    return sorted(re.findall(r"^Job \d+: (\w+: .*)$", output, re.MULTILINE))


def stored_models():
    return {path: path.stat().st_mtime_ns for path in Path("results/_store/train").glob("*/model/*")}


def test_the_results_have_their_documented_names_and_columns(project, finished):
    common = {"labels.parquet", "detections.parquet", "model"}
    listed = {
        str(step.relative_to("results/tiny")): {p.name for p in step.iterdir()}
        for step in Path("results/tiny").glob("*/*/*")
    }
    student = common | {"candidates.parquet", "thresholds.parquet"}
    assert listed == {
        "psedet/seed0/step0": common,
        "psedet/seed0/step1": student,
        "psedet/seed0/step2": student,
        "joint/seed0/step2": common,
    }
    assert not any(path.is_symlink() for path in Path("results").rglob("*"))
    assert pl.read_parquet_schema(STEPS / "step2/labels.parquet") == tables.LABELS
    assert pl.read_parquet_schema(STEPS / "step2/detections.parquet") == tables.BOXES

    metrics = pl.read_parquet("results/tiny/metrics.parquet")
    last = metrics.filter(method="psedet", step=2)
    assert set(last["scope"]) == {"all", "old", "new", "step0", "step1", "step2", *scenes.CLASSES[:4]}
    assert {"AP", "AP50", "AP75", "APs", "VOC07_AP50", "VOC12_AP50", "AbsGap", "FPP", "Avg"} <= set(
        last["metric"]
    )
    assert not metrics.drop("value").is_duplicated().any()
    assert "The results are in results/tiny" in finished[1]
    assert "No step learns star, wedge" in finished[1]


def test_a_plain_run_is_quiet_and_ends_with_the_verdict(finished):
    lines = finished[1].splitlines()
    assert len(lines) <= 80 and any("train psedet seed 0 step 2" in line for line in lines)
    assert re.search(r"Verdict: .*/psedet/seed0/step2/model\n(  .*\n)+\nThe results.*\n$", finished[1])
    assert "Job stats" in min(finished[0].glob(".snakemake/log/*")).read_text()


def test_each_old_class_comes_from_its_first_model(project):
    labels = pl.read_parquet(STEPS / "step2/labels.parquet")
    assert set(labels.select("class_name", "source", "step").rows()) == {
        ("arch", "pseudo", 0),
        ("ball", "pseudo", 0),
        ("cross", "pseudo", 1),
        ("kite", "annotation", 2),
    }
    call("label", STEPS / "step0/model", STEPS / "step2/labels.parquet", "--out", "direct.parquet")
    pooled = pl.read_parquet(STEPS / "step2/candidates.parquet").filter(step=0)
    direct = pl.read_parquet("direct.parquet")
    best = [
        rows.group_by("image", "class_name").agg(pl.col("score").max()).sort("image", "class_name")
        for rows in (pooled, direct)
    ]
    assert best[0]["score"].to_list() == pytest.approx(best[1]["score"].to_list(), abs=0.02)


def test_a_model_labels_an_image_once_over_all_steps_and_shards(project):
    dumps = [pl.read_parquet(path) for path in Path("results/_store/label").glob("*/candidates.parquet")]
    by_base = [image for dump in dumps for image in dump.filter(step=0)["image"].unique()]
    held = [set(pl.read_parquet(STEPS / f"step{step}/labels.parquet")["image"]) for step in (1, 2)]
    assert held[0] & held[1]
    assert len(dumps) == 3 * 2
    assert sorted(by_base) == sorted(held[0] | held[1])


def test_snakemakes_own_report_holds_ours(project):
    snakemake(project, CONFIG, "--report", "snakemake.html", cores=None)
    assert "report.html" in Path("snakemake.html").read_text()


def test_only_model_stages_take_a_gpu(project):
    planned = snakemake(project, CONFIG | {"seeds": [1]}, "--dry-run", "--printshellcmds")
    leasing = set(re.findall(r"--gpus=1 .*--once '--title=[^']*' ([\w-]+)", planned))
    assert leasing == {"train", "label", "predict", "latency"}
    assert "iodpipe --once '--title=psedet seed 1 step 1' union" in planned


@pytest.mark.slow
def test_status_and_clean_in_a_moved_results_folder(project):
    snakemake(project, CONFIG | {"name": "short", "steps": "2+1", "methods": ["psedet"]})
    Path("results").rename("moved")
    assert "Every artifact is in use" in iodpipe("clean", "moved").stdout
    assert re.search(r"tiny: (\d+) of \1 jobs", iodpipe("status", "moved").stdout)
    iodpipe("report", "moved/tiny")

    shutil.rmtree("moved/tiny")
    models = list(Path("moved/_store/train").iterdir())
    assert iodpipe("clean", "moved").stdout.count("_store/train/") == 2
    assert all(model.exists() for model in models)
    iodpipe("clean", "moved", "--remove")
    assert sum(model.exists() for model in models) == 2
    Path("moved").rename("results")
    assert "Nothing to be done" in snakemake(
        project, CONFIG | {"name": "short", "steps": "2+1", "methods": ["psedet"]}
    )


def test_status_tells_running_from_stopped_and_clean_spares_a_running_job(project):
    (out := stored(STEPS / "step2/model")).rename("elsewhere")
    out.with_name("log.txt").write_text("[train psedet seed 0 step 2] 5/9 iterations with 0:01:10 left\n")
    assert re.search(r"stopped +train psedet seed 0 step 2 +5/9", iodpipe("status").stdout)
    with sole_writer(out):
        assert re.search(
            r"running +train psedet .* with 0:01:10 left", iodpipe("status", "results/tiny").stdout
        )
        shutil.rmtree("results/tiny")
        iodpipe("clean", "--remove")
        assert list(Path("results/_store/train").iterdir()) == [out.parent]


@pytest.mark.slow
def test_a_limit_on_the_loss_fails_every_run_but_keeps_the_results(project):
    for _ in range(2):
        output = snakemake(
            project, CONFIG | {"methods": ["finetune"], "steps": "2+1", "max_ap_loss": 0.1}, fails=True
        )
        assert re.search(r"finetune/seed0: (arch|ball) fell from", output)
    assert Path("results/tiny/report.html").exists()
    assert "No old class" in snakemake(
        project, CONFIG | {"methods": ["finetune"], "steps": "2+1", "max_ap_loss": 100}
    )


def test_a_second_run_does_nothing_even_in_a_copy(project):
    assert "Nothing to be done" in snakemake(project, CONFIG)


@pytest.mark.slow
def test_other_shards_of_finished_work_are_not_made(project):
    assert jobs(snakemake(project, CONFIG | {"shard_size": 7})) == []


@pytest.mark.slow
def test_the_store_may_be_a_link_to_another_disk(project):
    Path("results/_store").rename("scratch")
    Path("results/_store").symlink_to(project / "scratch")
    for methods in (["joint"], ["psedet"]):
        snakemake(project, CONFIG | {"methods": methods})
    assert (STEPS / "step1/model/model.json").exists()
    assert "--linked-store" in iodpipe("clean", "--remove", fails=True).stderr


@pytest.mark.slow
def test_a_step_may_be_asked_for_by_the_name_of_any_of_its_results(project):
    config = CONFIG | {"methods": [{"name": "psedet", "calibration": {"alpha": 5}}]}
    labels, before = STEPS / "step1/labels.parquet", pl.read_parquet(STEPS / "step1/labels.parquet")
    assert jobs(snakemake(project, config, labels)) == ["union: psedet seed 0 step 1"]
    assert (pl.read_parquet(labels)["quality"] != before["quality"]).any()
    assert "Nothing to be done" in snakemake(project, config, labels)

    shutil.rmtree(model := Path("results/tiny/joint/seed0/step2/model"))
    Path("results/tiny/table.csv").unlink()
    assert jobs(snakemake(project, CONFIG, model, "results/tiny/table.csv")) == []
    assert (model / "model.json").exists()
    assert "psedet" in Path("results/tiny/table.csv").read_text()
    assert pl.read_parquet(labels).equals(before)


@pytest.mark.slow
def test_a_rule_of_ones_own_takes_a_result_and_follows_the_config(project):
    (example,) = blocks("docs/extending.md", "snakemake")[:1]
    Path("Snakefile").write_text(f"{(ROOT / 'Snakefile').read_text()}\n\n{example.replace('demo', 'tiny')}")
    snakemake(project, CONFIG, "labels.csv")
    first = pl.read_csv("labels.csv")
    assert first.height == pl.read_parquet(STEPS / "step1/labels.parquet").height
    snakemake(project, CONFIG | {"methods": [{"name": "psedet", "selector": {"fixed": 0}}]}, "labels.csv")
    assert pl.read_csv("labels.csv").height > first.height


def test_a_users_file_under_a_results_name_is_never_replaced(project):
    (labels := STEPS / "step1/labels.parquet").unlink()
    labels.write_text("mine")
    assert "is in the way" in snakemake(project, CONFIG, labels, fails=True)
    assert labels.read_text() == "mine"


@pytest.mark.slow
def test_the_graphs_and_the_summary_name_rules_methods_seeds_and_steps(project):
    dag = snakemake(project, CONFIG, "--dag", cores=None)
    assert "job: label/psedet-seed0-step2-by-model1" in dag and "job: train/psedet-seed0-step2" in dag
    assert not re.search("[0-9a-f]{16}", dag)

    graph = snakemake(project, CONFIG, "--rulegraph", cores=None)
    names = dict(re.findall(r'(\d+)\[label = "(\w+)"', graph))
    edges = {(names[start], names[end]) for start, end in re.findall(r"(\d+) -> (\d+)", graph)}
    assert (
        set(pairwise(["ingest", "split", "train", "label", "pool", "fit_thresholds", "union", "train"]))
        < edges
    )
    assert ("ingest", "publish") in edges and ("label", "publish") not in edges

    summary = snakemake(project, CONFIG, "--summary", cores=None)
    assert re.search(r"train/psedet-seed0-step2.done\t.*\tok\tno update", summary)
    assert "update pending" not in summary


@pytest.mark.slow
def test_a_fresh_folder_runs_until_a_rule(here):
    make_data(here)
    config = CONFIG | {"steps": "2+1", "methods": "psedet", "train": TINY, "shard_size": 99}
    ran = {job.split(":")[0] for job in jobs(snakemake(here, config, "--until", "label"))}
    assert ran == {"ingest", "split", "train", "label"}
    assert "Every artifact is in use" in iodpipe("clean").stdout


def fail_to_force(project, model):
    (project / "broken").mkdir()
    (project / "broken/torch.py").write_text("raise OSError('No torch today')")
    broken = os.environ | {"PYTHONPATH": os.pathsep.join([str(project / "broken"), str(ROOT)])}
    assert "No torch today" in snakemake(project, CONFIG, "--forcerun", model, fails=True, env=broken)


def test_a_forced_model_stays_if_its_training_fails(project):
    before = stored_models()
    fail_to_force(project, "results/tiny/joint/seed0/step2/model")
    assert stored_models() == before


@pytest.mark.slow
def test_a_forced_model_is_replaced_after_a_failure_and_its_scores_follow(project):
    model, before = Path("results/tiny/joint/seed0/step2/model"), stored_models()
    fail_to_force(project, model)
    assert set(jobs(snakemake(project, CONFIG, "--forcerun", model))) == {
        f"{rule}: joint seed 0" for rule in ("train", "predict", "gather", "evaluate", "assess")
    }
    replaced = {path.parent for path, time in stored_models().items() if time != before.get(path)}
    assert replaced == {stored(model)}
    assert "Nothing to be done" in snakemake(project, CONFIG)


@pytest.mark.slow
def test_a_forced_rule_reruns_with_all_that_follows_unless_the_data_is_gone(project):
    planned = jobs(snakemake(project, CONFIG, "--dry-run", "--forcerun", "union"))
    assert [job for job in planned if job.startswith("train")] == [
        f"train: psedet seed 0 step {step}" for step in (1, 2)
    ]
    before = stored_models()
    shutil.rmtree("my data/train")
    assert "the data is gone" in snakemake(project, CONFIG, "--forcerun", "train", fails=True)
    assert stored_models() == before
    assert "already complete" not in (output := snakemake(project, CONFIG, "--forcerun", "evaluate"))
    assert [job.split(":")[0] for job in jobs(output)] == ["evaluate"] * 4


@pytest.mark.slow
def test_a_changed_alpha_reruns_the_student_and_changing_it_back_costs_nothing(project):
    short = CONFIG | {"steps": "2+1", "methods": ["psedet"]}
    (note := project / "results/tiny/notes.txt").write_text("mine")
    original = (STEPS / "step1/labels.parquet").read_bytes()

    output = snakemake(project, short | {"methods": [{"name": "psedet", "calibration": {"alpha": 5}}]})
    assert jobs(output) == [
        f"{rule}: psedet seed 0 step 1"
        for rule in ("assess", "evaluate", "gather", "interference", "latency", "predict", "train", "union")
    ]
    assert (STEPS / "step1/labels.parquet").read_bytes() != original
    assert not Path("results/tiny/joint").exists()

    assert jobs(snakemake(project, CONFIG)) == []
    assert (STEPS / "step1/labels.parquet").read_bytes() == original
    assert note.read_text() == "mine"


def test_a_changed_validation_box_reruns_only_evaluation(project):
    move_a_box(Path(CONFIG["data"]["val"]), "arch")
    assert [job.split(":")[0] for job in jobs(snakemake(project, CONFIG))] == ["assess"] * 4 + [
        "evaluate"
    ] * 4 + ["ingest"] + ["interference"] * 2


def test_deleted_results_and_payloads_come_back_and_jobs_neednt_race_for_yapfs_cache(project):
    stored(STEPS / "step1/thresholds.parquet").unlink()
    shutil.rmtree("results/tiny/joint")
    new_machine = os.environ | {"XDG_CACHE_HOME": str(project / "cache")}
    assert jobs(snakemake(project, CONFIG, env=new_machine)) == ["fit_thresholds: psedet seed 0 step 1"]
    assert list(project.glob("cache/YAPF/**/Grammar*.pickle"))  # Though that job imports no mmengine.
    assert (STEPS / "step1/thresholds.parquet").exists()
    assert Path("results/tiny/joint/seed0/step2/model/model.json").exists()


@pytest.mark.slow
def test_altering_hidden_annotations_alters_no_training_label(project):
    """From an empty store, so that the cache can't be what keeps the labels the same."""
    expected = [pl.read_parquet(STEPS / f"step{step}/labels.parquet") for step in (0, 1)]
    shutil.rmtree("results")
    source = Path(CONFIG["data"]["train"])
    first = set(expected[0]["image"])

    def scramble_later_classes(content):
        for index, box in enumerate(content["annotations"]):
            if box["category_id"] > 2:
                box.update(bbox=[index % 50, 5, 20, 30], image_id=index % 40)

    edit_json(source, scramble_later_classes)
    snakemake(project, CONFIG | {"steps": "2+1", "methods": ["psedet"]})
    assert all(
        pl.read_parquet(STEPS / f"step{step}/labels.parquet").equals(expected[step]) for step in (0, 1)
    )

    # Step 1's images do show the old classes, whose true boxes are hidden from it too.
    assert first & set(expected[1]["image"])
    assert set(expected[1].filter(source="annotation")["class_name"]) == {"cross"}


def test_predict_and_evaluate_by_hand_agree_with_the_workflow(project):
    call("predict", STEPS / "step2/model", "my data/val", "--out", "found.parquet")
    result = iodpipe("evaluate", "--truth", CONFIG["data"]["val"], "--detections", "found.parquet", "--json")
    ours = pl.read_parquet("results/tiny/metrics.parquet").filter(
        method="psedet", step=2, scope="all", metric="AP"
    )
    assert json.loads(result.stdout)["AP"] == pytest.approx(ours["value"].item() * 4 / 6, abs=0.5)
    assert ours["value"].item() > 1


@pytest.mark.slow
def test_fachd_carries_its_prototypes_and_compensates_them_in_every_step(here):
    make_data(here)
    snakemake(
        here, CONFIG | {"detector": "faster_rcnn", "methods": ["fachd"], "train": TINY_RCNN, "shard_size": 99}
    )
    for step, expected in enumerate([[0, 0], [1, 1, 0], [2, 2, 1, 0]]):
        model = Path(f"results/tiny/fachd/seed0/step{step}/model")
        kept = pl.DataFrame(load_file(f"{model}-features/prototypes.safetensors"))
        assert kept.select("classes", "compensations").unique().sort("classes").rows() == list(
            enumerate(expected)
        )
        assert ((kept["drifts"] > 0) == (kept["compensations"] > 0)).all()
    assert pl.read_parquet(model / "history.parquet")["loss_distill"].min() > 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"epochs": 3}, "my.yaml: unknown key 'epochs'"),
        ({"steps": "5+5"}, "needs 10 classes"),
        ({"data": {"train": "nowhere.json", "val": CONFIG["data"]["val"]}}, "nowhere.json doesn't exist"),
        ({"train": {"weights": "nowhere.safetensors"}}, "nowhere.safetensors"),
    ],
)
def test_bad_config_stops_before_any_job(here, change, message):
    make_data(here)
    output = snakemake(here, CONFIG | change, fails=True)
    assert message in output
    assert not Path("results/_store/ingest").exists()


def test_a_key_that_is_set_twice_is_refused(here):
    (here / "twice.yaml").write_text("steps: 1+1\ntrain:\n  epochs: 1\n  epochs: 2\n")
    assert "line 4: `epochs` is set twice" in snakemake(here, None, "--configfile", "twice.yaml", fails=True)


def test_a_corrupt_validation_image_stops_the_run_before_training(here):
    make_data(here)
    image = Path("my data/val/000003.jpg")
    image.write_bytes(image.read_bytes()[:-300])
    output = snakemake(here, CONFIG, "--keep-going", fails=True, quiet=True)
    assert "000003.jpg: image file is truncated" in output and "RuleException" not in output
    assert not Path("results/_store/train").exists()


def test_a_users_file_inherits_nothing_from_the_demo(here):
    planned = jobs(snakemake(here, {"data": CONFIG["data"], "steps": "1+1"}, "--dry-run"))
    assert [job for job in planned if job.startswith(("train", "fetch", "scenes"))] == [
        "fetch_weights: timm/resnet18.tv_in1k",
        "train: base seed 0 step 0",
        "train_branch: best seed 0 step 1",
    ]


WITHOUT_START = [file for file in sorted(ROOT.glob("experiments/*.yaml")) if "start:" not in file.read_text()]


@pytest.mark.parametrize("file", some(*WITHOUT_START), ids=lambda file: file.stem)
def test_every_experiment_plans_without_its_data(here, file):
    output = snakemake(here, None, "--dry-run", "--configfile", file)
    assert any(re.fullmatch(r"train: .*base seed 0 step 0", job) for job in jobs(output))
    assert f"results/{file.stem}/" in output


@pytest.mark.slow
@pytest.mark.parametrize(("detector", "images"), [("gfl", "all"), ("faster_rcnn", "disjoint")])
def test_every_preset_and_selector_runs_with_odd_class_names_and_a_test_split(here, detector, images):
    make_data(here)
    odd = ["-x", "{a} $(touch hacked) 'b\"", "=1+1 ü"]
    for source in CONFIG["data"].values():
        edit_json(
            Path(source),
            lambda content: [
                kind.update(name=name) for kind, name in zip(content["categories"], odd, strict=False)
            ],
        )
    presets = [name for name in PRESETS if Method.model_validate(name).runs_on(DETECTORS[detector])]
    changes = {
        "detector": detector,
        "train": TINY if detector == "gfl" else TINY_RCNN,
        "methods": [*presets, {"name": "queue", "preset": "psedet", "selector": {"queue": 20}}],
        "images": images,
        "steps": [odd[:2], odd[2:]],
        "data": CONFIG["data"] | {"test": CONFIG["data"]["val"]},
    }
    snakemake(here, CONFIG | changes)
    metrics = pl.read_parquet("results/tiny/test-metrics.parquet")
    assert set(metrics["method"]) == {*presets, "queue"}
    assert set(metrics.filter(level="class")["scope"]) == set(odd)
    assert not Path("hacked").exists()
