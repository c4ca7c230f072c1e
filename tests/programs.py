"""Running the product as a user does."""

import re
import subprocess
import sys
import time
from pathlib import Path

import yaml

ROOT = Path(__file__).parent.parent


def run(command, cwd=None, fails=False, **options):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, **options)
    output = done.stdout + done.stderr
    assert (done.returncode != 0) == fails, output
    assert "Traceback" not in output, output
    return done


def iodpipe(*args, cwd=None, fails=False, **options):
    return run([sys.executable, "-m", "iodpipe", *args], cwd, fails, **options)


def snakemake_command(folder, config, *args, cores=2):
    """Without a config, the demo runs."""
    if config:
        (folder / "my.yaml").write_text(yaml.safe_dump(config))
        args = [*args, "--configfile", "my.yaml"]
    own = [] if (folder / "Snakefile").exists() else ["--snakefile", ROOT / "Snakefile"]
    return [sys.executable, "-m", "snakemake", *own, *([f"--cores={cores}"] if cores else []), *args]


def snakemake(folder, config, *args, fails=False, cores=2, quiet=False, **options):
    """Everything that it printed."""
    args = [*["--printshellcmds"] * (not quiet), *args]
    done = run(snakemake_command(folder, config, *args, cores=cores), folder, fails, **options)
    return done.stderr + done.stdout


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def blocks(page, language):
    """A page's fenced examples."""
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
