import csv
import io
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from PIL import Image

from iodpipe.data import tables
from iodpipe.inspection import gallery
from iodpipe.inspection.dump import Dump, Filter
from iodpipe.messages.errors import UserError
from tests.programs import blocks
from tests.stages import call

FORMULA = "=1+1 [red]"
COLUMNS = ["image", "class_name", "x1", "y1", "x2", "y2", "score", "step"]
REAL = [("a.png", "new", 10, 60, 40, 90, 1, 2), ("b.png", "new", 10, 60, 40, 90, 1, 2)]
FOUND = [
    ("a.png", "cat", 60, 60, 90, 90, 0.9, 0),
    ("a.png", "cat", 60, 20, 90, 50, 0.1, 0),
    ("b.png", "cat", 60, 60, 90, 90, 0.5, 0),
    ("b.png", FORMULA, 60, 20, 90, 50, 0.2, 1),
    ("c.png", "cat", 60, 60, 90, 90, 0.35, 0),
]
LABELS = "step/labels.parquet"


@pytest.fixture(autouse=True)
def step(here):
    for name in "abc":
        Image.new("RGB", (100, 100)).save(f"{name}.png")
    tables.write(Path("real.parquet"), pl.DataFrame(REAL, COLUMNS, orient="row"))
    tables.write(
        Path("found.parquet"), pl.DataFrame(FOUND, COLUMNS, orient="row"), ["cat", "absent", FORMULA]
    )
    for out, threshold in (("step", 0.4), ("lenient", 0.3)):
        call("fit-thresholds", "found.parquet", f"--fixed={threshold}", f"--out={out}.parquet")
        call("union", "real.parquet", "found.parquet", f"{out}.parquet", f"--out={out}")


@pytest.fixture
def ask(capsys):
    def printed(*words):
        capsys.readouterr()
        call("inspect", *words)
        output = capsys.readouterr().out
        return json.loads(output) if "--json" in words else output

    return printed


@pytest.mark.parametrize("file", [LABELS, "step/candidates.parquet"])
def test_the_table_per_class(ask, file):
    mean_q = (1 / (1 + np.exp(-4)) + 0.5) / 2
    assert [list(row.values()) for row in ask(file, "--json")] == [
        ["cat", 0, 4, 2, pytest.approx(0.4), pytest.approx(mean_q), "0"],
        ["absent", 0, 0, 0, None, None, None],
        [FORMULA, 0, 1, 0, pytest.approx(0.4), None, "1"],
        ["new", 2, 0, 0, None, None, None],
    ]


def test_a_sibling_from_another_run_is_not_mixed_in(ask):
    Path("lenient/candidates.parquet").replace("step/candidates.parquet")
    assert ask(LABELS, "--json")[0]["candidates"] == 2


@pytest.mark.parametrize(
    ("filters", "scores"),
    [
        (["--class", "cat", "--min-score", "0.35", "--max-score", "0.5"], [0.5, 0.35]),
        (["--source", "rejected", "--image", "b.p"], [0.2]),
        (["--source", "pseudo"], [0.9, 0.5]),
        (["--image", "[a"], []),
        (["--limit", "1"], [0.9]),
    ],
)
def test_filters(ask, filters, scores):
    assert [
        row["score"] for row in ask("step/candidates.parquet", "--rows", "--json", *filters)
    ] == pytest.approx(scores)


def test_a_name_stays_text(ask):
    assert FORMULA in ask(LABELS)
    assert [row[0] for row in csv.reader(io.StringIO(ask(LABELS, "--csv")))][3] == f"'{FORMULA}"


def test_any_of_our_tables_and_a_users_own(ask):
    assert [row["rule"] for row in ask("step.parquet", "--json", "--class=cat")] == ["fixed"]
    pl.DataFrame(FOUND, COLUMNS, orient="row").to_pandas().astype({"class_name": "category"}).to_parquet(
        "mine.parquet"
    )
    assert [(row["class_name"], row["candidates"]) for row in ask("mine.parquet", "--json")] == [
        (FORMULA, 1),
        ("cat", 4),
    ]


def test_the_difference(ask):
    cat = ask(LABELS, "--diff=lenient/labels.parquet", "--json")[0]
    assert cat == {"class_name": "cat", "first": 2, "second": 3, "only_first": 0, "only_second": 1}
    assert [
        (row["image"], row["side"])
        for row in ask(LABELS, "--diff=lenient/labels.parquet", "--rows", "--json")
    ] == [("c.png", "second")]


def test_quality_counts_only_the_dumps_images(ask):
    Image.new("RGB", (100, 100)).save("d.png")
    truth = {
        "images": [{"id": name, "file_name": f"{name}.png"} for name in "abcd"],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [{"image_id": name, "category_id": 1, "bbox": [60, 60, 30, 30]} for name in "acd"],
    }
    Path("truth.json").write_text(json.dumps(truth))
    cat = ask(LABELS, "--truth=truth.json", "--json")[0]
    assert list(cat.values())[1:] == pytest.approx([50, 100, 50 + 50 * 2 / 3, 50, 50, 50])


def test_a_caption_blames_no_threshold_for_a_vetoed_box():
    tables.write(
        Path("on.parquet"), pl.DataFrame([("b.png", "new", 60, 60, 90, 90, 1, 2)], COLUMNS, orient="row")
    )
    call("union", "on.parquet", "found.parquet", "step.parquet", "--max-overlap=0.5", "--out=vetoed")
    tiles = gallery.tiles(Dump.open(Path("vetoed/labels.parquet")), Filter(), 9)
    assert "cat 0.500 overruled by the annotations" in [tile.caption[0] for tile in tiles]


def test_pictures_tell_the_three_kinds_apart_and_start_with_the_closest_calls(ask):
    tiles = gallery.tiles(Dump.open(Path(LABELS)), Filter(), 9)
    assert [tile.caption[0] for tile in tiles[:2]] == [
        "cat 0.500 kept; threshold 0.400",
        "cat 0.350 rejected; threshold 0.400",
    ]
    colours = {colour for _, colour in tiles[0].picture().getcolors(9999)}
    assert colours >= {gallery.REAL, gallery.KEPT, gallery.REJECTED}
    ask(LABELS, "--sheet=sheet.png")
    ask(LABELS, "--draw=drawn", "--source=annotation")
    assert Image.open("sheet.png").width > 3 * 400
    assert sorted(path.name for path in Path("drawn").iterdir()) == ["a.png.jpg", "b.png.jpg"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([LABELS, "--class=cta"], "Did you mean 'cat'"),
        (["a.png"], "not a whole Parquet file"),
        (["step.parquet", "--sheet=x.png"], "not a table of boxes"),
        (["step.parquet", "--min-score=0.5"], "no column score"),
        ([LABELS, "--sheet=a.png"], "isn't a sheet of ours"),
        ([LABELS, "--sheet=x.png", "--class=absent"], "nothing to draw"),
        ([LABELS, "--sheet=x.png", "--rows"], "Give one of"),
    ],
)
def test_faults_are_named(words, message):
    with pytest.raises(UserError, match=message):
        call("inspect", *words)


def test_the_one_liners_of_the_docs_answer_as_inspect_does(monkeypatch):
    Path("lenient/labels.parquet").rename("step/other.parquet")
    monkeypatch.chdir("step")
    answers = []
    for code in blocks("docs/inspect.md", "python"):
        exec(code, scope := {})
        frames = [scope[name] for name in ("per_class", "filtered", "closest", "only_there")]
        answers.append([frame if hasattr(frame, "iloc") else frame.df() for frame in frames])
    assert len(answers) == 2
    for per_class, filtered, closest, only_there in answers:
        cat = per_class.reset_index().set_index("class_name").loc["cat"]
        assert (cat["candidates"], cat["kept"], cat["mean_q"]) == (4, 2, pytest.approx(0.741, abs=1e-3))
        assert (list(filtered["image"]), list(closest["image"])[:2], list(only_there["image"])) == (
            ["a.png"],
            ["c.png", "b.png"],
            ["c.png"],
        )
