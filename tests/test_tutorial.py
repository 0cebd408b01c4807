"""The tutorial's commands run, and print what it shows, but for the numbers.

The sweep is cut down to a probe on MobileNetV3, whose weights are downloaded.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.spec.defaults import BACKBONES
from tests.support import cli, command, process

DOCS = Path(__file__).parents[1] / "docs"
TEXT = (DOCS / "tutorial.md").read_text()


@pytest.fixture
def smaller_sweep():
    name = BACKBONES["mobilenet"]
    fetch = f"from huggingface_hub import *; print(hf_hub_download('timm/{name}', input()))"
    found = subprocess.run(
        [sys.executable, "-c", fetch],
        input="model.safetensors",
        env=os.environ | {"HF_HUB_OFFLINE": "0"},
        capture_output=True,
        text=True,
    )
    if found.returncode:
        pytest.skip("the weights cannot be downloaded")
    backbone = f"backbone={{name: {name}, weights: {found.stdout.strip()}}}"
    settings = backbone, "grid={protocols: [LP], seeds: [0]}", "precision=fp32"
    return [f"--set={each}" for each in (*settings, "data.corruptions=null")]


def printed(line, smaller_sweep):
    program, *arguments = shlex.split(line)
    if program != "adaptsweep":
        return process(sys.executable if program == "python" else program, *arguments).stdout
    if arguments[0] == "run":
        return command(*arguments, *smaller_sweep).stdout
    return cli(*arguments).stdout


def wording(text):
    """Return the text without its numbers, its line breaks and the name of its model."""
    text = re.sub(r"Best model: .*|(?<=Wrote ).*(?=, seed)", "MODEL", text)
    return " ".join(re.sub(r"\d[\d.]*", "#", text).split())


@pytest.mark.slow
def test_the_tutorial_is_true(smaller_sweep, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "docs").symlink_to(DOCS)
    for language, block in re.findall(r"```(\w+)\n(.*?)```", TEXT, re.DOTALL):
        if language == "python":
            exec(block, {})
        for line, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
            output = wording(printed(line, smaller_sweep))
            for part in re.split("[…\n]", shown):
                assert wording(part) in output


def test_the_tutorials_pictures_are_there():
    pictures = re.findall(r"!\[.*?\]\((.*?)\)", TEXT)
    assert {DOCS / name for name in pictures} == set(DOCS.glob("images/*"))
