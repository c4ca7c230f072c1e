"""Which Python `make` takes. A stand-in for each interpreter logs what it is asked to do."""

import os
import shutil
from pathlib import Path

import pytest

from tests.programs import ROOT, run

WANTED = (ROOT / ".python-version").read_text().strip()


def interpreter(path, version):
    path.parent.mkdir(parents=True, exist_ok=True)
    cases = [f"""-c*"'{version}.'"*) echo "$0";;""", "-c*) exit 1;;", '*) echo "$0 $*" >> log;;']
    path.write_text("\n".join(["#!/bin/sh", 'case "$*" in', *cases, "esac"]))
    path.chmod(0o755)


@pytest.fixture
def make(here):
    for name in ("Makefile", ".python-version"):
        shutil.copy(ROOT / name, here)
    shutil.copytree(ROOT / "scripts", here / "scripts")
    interpreter(here / "bin/python3", "3.99")
    for program in ("make", "cat"):
        (here / "bin" / program).symlink_to(shutil.which(program))
    env = {"PATH": str(here / "bin"), "HOME": os.fspath(here)}
    return lambda **options: run(["make", ".venv/pyvenv.cfg"], env=env, **options)


@pytest.mark.parametrize("place", [f"bin/python{WANTED}", f".pyenv/versions/{WANTED}.2/bin/python"])
def test_it_takes_the_named_python_and_replaces_a_venv_of_another(here, make, place):
    interpreter(here / place, WANTED)
    interpreter(here / ".venv/bin/python", "3.12")
    Path(".venv/pyvenv.cfg").touch()
    make()
    interpreter(here / ".venv/bin/python", WANTED)
    make()
    assert Path("log").read_text() == f"{here / place} -m venv --clear .venv\n"


def test_without_that_python_it_says_what_to_install(make):
    assert f"pyenv install {WANTED}" in make(fails=True).stderr
    assert not Path("log").exists()
