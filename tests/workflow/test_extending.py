import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from safetensors.numpy import load_file

from tests.programs import ROOT, blocks, snakemake
from tests.samples import TINY

STEPS = [("psedet", 0), ("psedet", 1), ("averaged", 1)]


@pytest.mark.slow
def test_a_stage_and_a_part_as_the_docs_write_them(here):
    shutil.copytree(ROOT / "iodpipe", here / "iodpipe", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "Snakefile", here)  # Snakemake imports from the Snakefile's folder first.
    _, stage, part, *_ = blocks("docs/extending.md", "python")
    Path("iodpipe/stages/average.py").write_text(stage)
    Path("iodpipe/methods/parts/averaging.py").write_text(part)
    config = {"data": {"train": {"scenes": 8, "size": 96}}, "steps": "2+2", "train": TINY}
    config |= yaml.safe_load(blocks("docs/extending.md", "yaml")[1])

    models = [f"results/my/{method}/seed0/step{step}/model" for method, step in STEPS]
    assert 'no rule in workflow/rules has `stage = plan.stage("average")`' in snakemake(
        here, config, "-n", fails=True
    )
    rules, rule = Path("iodpipe/workflow/rules/train.smk"), blocks("docs/extending.md", "snakemake")[1]
    rules.write_text(f"{(others := rules.read_text())}\n\n{rule.replace('student=', '# ')}")
    assert 'lacks the input `stage.input("student")`' in snakemake(here, config, "-n", fails=True)
    rules.write_text(f"{others}\n\n{rule}")
    output = snakemake(here, config, *models)
    assert (output.count("train: "), output.count("average: averaged seed 0 step 1")) == (2, 1)
    old, student, mean = (
        load_file(f"{model}/weights.safetensors")["neck.fpn_convs.0.conv.weight"] for model in models
    )
    assert not np.array_equal(old, student)
    np.testing.assert_allclose(mean, 0.3 * old + 0.7 * student, atol=1e-7)
