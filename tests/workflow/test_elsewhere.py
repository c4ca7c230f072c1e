"""Outside the checkout: from a wheel or a git URL, as a module, and with a store that others use too."""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest
import yaml

from tests.programs import ROOT, blocks, iodpipe, run, snakemake
from tests.samples import TINY

SMALL = {"data": {"train": {"scenes": 8, "size": 96}}, "steps": "3", "train": TINY, "threads": 1}


NEWEST_PYTHON = "3.15"


def checkout(folder):
    source = folder / "source"
    shutil.copytree(
        ROOT,
        source,
        symlinks=True,
        ignore=shutil.ignore_patterns(".*", "results", "build", "*.egg-info", "__pycache__"),
    )
    return source


@pytest.fixture(scope="module")
def plain_install(tmp_path_factory):
    """The `bin` of an environment that `pip install .` made on the newest Python, with no dev extra."""
    folder = tmp_path_factory.mktemp("install")
    python = run([ROOT / "scripts/find_python.sh", NEWEST_PYTHON]).stdout.strip()
    run([python, "-m", "venv", folder / "env"])
    run([folder / "env/bin/pip", "install", "--no-compile", "."], checkout(folder))
    shutil.rmtree(folder / "source")
    yield folder / "env/bin"
    shutil.rmtree(folder)  # It takes gigabytes.


def reinstall(programs, here, how):
    source, pip = checkout(here), [programs / "pip"]
    if how == "wheel":
        run([*pip, "wheel", "--no-deps", source, "--wheel-dir", here])
        (package,) = here.glob("*.whl")
    else:
        for words in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "All"],
        ):
            run(["git", *words], source)
        package = f"git+file://{source}"
    run([*pip, "install", "--no-deps", "--force-reinstall", package])
    shutil.rmtree(source)


@pytest.mark.install
@pytest.mark.parametrize(
    ("how", "demo"),
    [
        ("checkout", False),
        pytest.param("wheel", True, marks=pytest.mark.slow),
        pytest.param("git", False, marks=pytest.mark.slow),
    ],
)
def test_it_installs_and_runs_anywhere_without_an_activated_environment(here, plain_install, how, demo):
    programs, bare = plain_install, os.environ | {"PATH": os.defpath, "PYTHONDONTWRITEBYTECODE": ""}
    if how != "checkout":
        reinstall(programs, here, how)
    run([programs / "iodpipe", "init", "my work"], env=bare)
    assert Path("my work/slurm/config.yaml").read_text() == (ROOT / "slurm/config.yaml").read_text()
    if not demo:
        Path("my work/config.yaml").write_text(yaml.safe_dump(SMALL | {"name": "demo", "steps": "3+3"}))
    done = run([programs / "snakemake", "--cores", "all", "--printshellcmds"], "my work", env=bare)
    assert re.search(rf"{re.escape(str(programs))}/python[\d.]* -m iodpipe", done.stderr)
    assert str(ROOT) not in run([programs / "python", "-c", "import iodpipe; print(iodpipe.WORKFLOW)"]).stdout
    assert "Class by class" in Path("my work/results/demo/report.html").read_text()
    if demo:
        rows = pl.read_parquet("my work/results/demo/metrics.parquet").filter(
            step=2, scope="old", metric="AP"
        )
        old = dict(rows.select("method", "value").rows())
        assert old["finetune"] < 10
        assert min(old["psedet"], old["best"]) > old["joint"] - 5 > 70


def test_init_replaces_nothing(here):
    Path("config.yaml").write_text("mine")
    assert "config.yaml already exists" in iodpipe("init", ".", fails=True).stderr
    assert [path.read_text() for path in here.iterdir()] == ["mine"]


@pytest.mark.slow
def test_another_workflow_imports_it_as_the_docs_write_it(here):
    example = blocks("docs/extending.md", "snakemake")[-1]
    Path("Snakefile").write_text(example)
    snakemake(here, {"detector_update": SMALL | {"name": "update"}, "other": 1})
    assert "best" in Path("published/report.html").read_text()
    snakemake(here, {"detector_update": SMALL | {"name": "update", "methods": "finetune"}})
    assert "best</b>" not in Path("published/report.html").read_text()
    assert "jobs are done" in iodpipe("status").stdout
    assert "Nothing to be done" in snakemake(here, None, "--configfile", "my.yaml")

    absent = SMALL | {"name": "update", "data": {"train": "nowhere.json"}}
    assert "Error: nowhere.json doesn't exist" in snakemake(here, {"detector_update": absent}, fails=True)


@pytest.mark.slow
def test_two_experiments_at_once_share_a_results_folder(here):
    (here / "results").mkdir()
    for name in "ab":
        (here / name).mkdir()
        (here / name / "results").symlink_to("../results")
    with ThreadPoolExecutor() as pool:
        outputs = list(pool.map(lambda name: snakemake(here / name, SMALL | {"name": name}), "ab"))
    assert "".join(outputs).count("iterations in") == 1
    first, second = (pl.read_parquet(f"results/{name}/metrics.parquet") for name in "ab")
    assert first.equals(second)
