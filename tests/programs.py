"""Running the product as a user does."""

import subprocess
import sys
from pathlib import Path

import yaml

ROOT = Path(__file__).parent.parent


def _run(module, args, cwd, fails):
    done = subprocess.run(
        [sys.executable, "-m", module, *map(str, args)], cwd=cwd, capture_output=True, text=True
    )
    output = done.stdout + done.stderr
    assert (done.returncode != 0) == fails, output
    assert "Traceback" not in output, output
    return done


def iodpipe(*args, cwd=None, fails=False):
    return _run("iodpipe", args, cwd, fails)


def snakemake(folder, config, *args, fails=False):
    """Everything that it printed. Without a config, the demo runs."""
    if config:
        (folder / "my.yaml").write_text(yaml.safe_dump(config))
        args = [*args, "--configfile", "my.yaml"]
    done = _run("snakemake", ["--snakefile", ROOT / "Snakefile", "--cores", 2, *args], folder, fails)
    return done.stdout + done.stderr
