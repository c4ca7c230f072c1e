import base64
import csv
import shutil
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import sync_playwright

from iodpipe.report import charts, exports
from iodpipe.report.outcome import Outcome
from iodpipe.report.page import write_report
from tests.report.large import HOSTILE, publish_large

# Or Chromium itself would go looking for Google's hosts.
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("large"))
        write_report(found := publish_large(np.random.default_rng(0)))
        return found.resolve()


def test_a_large_report_is_small(folder):
    assert 1e6 < (folder / "report.html").stat().st_size < 15e6


def test_in_a_browser_it_needs_no_network_has_no_error_and_sorts(folder):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("no chromium on PATH")
    with sync_playwright() as driver:
        page, noise, requests = (
            driver.chromium.launch(executable_path=chromium, args=QUIET).new_page(),
            [],
            [],
        )
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda message: noise.append(message))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address := (folder / "report.html").as_uri())

        def column(number):
            return page.locator(f".classes td:nth-child({number})").all_text_contents()

        assert column(1)[:4] == HOSTILE
        assert page.locator("section").first.locator(".answer tbody tr").count() == 8
        assert page.locator(".verdict").count() == 7 * 2
        evidence = page.locator("details[open]:has(.points)")
        assert evidence.locator(".points tbody tr").count() == 80
        assert evidence.locator(".confusion svg text").first.text_content().startswith("<img src")
        assert evidence.locator(".curves polyline").count() > 80 and evidence.locator("img").count() >= 2
        for descending in (False, True):
            page.locator(".classes th").nth(3).click()
            changes = [float(text.replace("−", "-")) for text in column(4)[:70]]
            assert (changes, column(4)[70:]) == (sorted(changes, reverse=descending), [""] * 10)
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert (noise, [url for url in requests if not url.startswith("data:")]) == ([], [address])


def test_the_table_has_the_mean_and_the_spread_over_seeds(folder):
    rows = list(csv.DictReader((folder / "table.csv").open()))
    (row,) = (row for row in rows if (row["method"], row["step"], row["metric"]) == ("psedet", "4", "AP50"))
    metrics = pl.read_parquet(folder / "metrics.parquet").filter(method="psedet", step=4, level="summary")
    for column, scope, metric in [
        ("old", "old", "AP50"),
        ("FPP", "all", "FPP_AP50"),
        ("RelGap", "all", "RelGap_AP50"),
    ]:
        values = metrics.filter(scope=scope, metric=metric)["value"].to_numpy()
        assert [float(row[column]), float(row[f"{column}_sd"])] == pytest.approx(
            [values.mean(), values.std(ddof=1)], abs=0.006
        )


def test_a_class_is_compared_with_the_step_that_learned_it(folder):
    (outcome,) = Outcome.all_of(folder)
    own = outcome.metrics.filter(method="psedet", seed=1, scope="toaster", metric="AP")
    assert own["step"].to_list() == [4]
    own = outcome.metrics.filter(method="psedet", seed=1, scope="pizza", metric="AP")
    assert own["step"].to_list() == [2, 3, 4]
    loss = outcome.losses().filter(method="psedet", seed=1, class_name="pizza")["loss"].item()
    assert loss == own["value"][0] - own["value"][2]


def test_names_stay_text_in_latex_csv_and_charts(folder):
    (outcome,) = Outcome.all_of(folder)
    outcome.variant.scenario = "=\\input{x} & 5%"
    assert r"faster\_rcnn & =\textbackslash{}input\{x\} \& 5\% & my\_fachd & 4" in exports.as_latex([outcome])
    assert ",'=\\input" in exports.as_csv([outcome])
    rows = pl.DataFrame({"panel": HOSTILE, "line": [f"_{name}" for name in HOSTILE], "x": 1, "y": 1})
    chart = ElementTree.fromstring(
        base64.b64decode(charts.lines(rows, "panel", "line", "x", "y").partition(",")[2])
    )
    assert {*HOSTILE, *rows["line"]} <= set(chart.itertext())
