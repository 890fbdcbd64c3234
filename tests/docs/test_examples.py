"""The manual's examples run as they are written, with simulated servers and GPUs behind them."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import mtbench
from benchmarks.serving.machine import Machine, save_checkpoint
from benchmarks.simulator import Simulator
from mtbench.cli.parser import RunCommand, parse
from mtbench.config import settings_from
from tests.docs import guides
from tests.docs.reference import PAGE, reference

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# These need a trainer, a cluster, a real model, or files and accounts that are the user's own.
# Other tests do the same with their own, so here they are only parsed.
NOT_RUN = r"--watch|--ray|/shared/|/models/|HuggingFaceTB|--wandb|mtbench (import|export|agreement)"


def blocks(page, language):
    return re.findall(rf"^ *```{language}\n(.*?)^ *```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    text = "\n".join(blocks(page, "sh")).replace("\\\n", " ")
    return re.findall(r"^ *(mtbench .*)", text, re.MULTILINE)


def commands_to_run(page):
    """test_guides.py runs those of the guides and the README."""
    lines = [] if page in guides.PAGES.values() else commands(page)
    return [line for line in lines if not re.search(NOT_RUN, line)]


def anchors(page):
    """As GitHub makes them from the headings."""
    text = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def pages_with(examples):
    return pytest.mark.parametrize("page", [p for p in PAGES if examples(p)], ids=lambda p: p.name)


@pytest.fixture
def user(tmp_path, monkeypatch):
    """Runs a command in a user's folder, where the examples' addresses lead to the simulator."""
    try:
        mtbench.fetch()
    except mtbench.Error as error:
        pytest.skip(f"needs MT-Bench's files: {error}")
    for name in ("sft/checkpoint-100", "sft/checkpoint-200", "rl/checkpoint-400"):
        save_checkpoint(tmp_path / "runs" / name, name)
    shutil.copytree(ROOT / "docs" / "examples", tmp_path / "docs" / "examples")
    with Simulator().running() as server, Simulator(provider="openai", judge=True).running() as api:
        environment = os.environ | Machine(tmp_path / "machine").environment | api.environment
        environment["PYTHONPATH"] = str(ROOT)  # For the simulator's own example.

        def here(text):
            return re.sub(r"http://127\.0\.0\.1:800\d/v1", server.url, text)

        def run(*words, file=None):
            if file:
                (tmp_path / words[-1]).write_text(here(file))
            command = [sys.executable, *map(here, words)]
            done = subprocess.run(
                command, cwd=tmp_path, env=environment, capture_output=True, text=True
            )
            allowed = (0, 1) if {"compare", "gate"} & {*words} else (0,)
            assert done.returncode in allowed, f"{words}: {done.stderr}"

        yield run


@pages_with(commands)
def test_every_command_is_understood(page):
    for line in commands(page):
        name, options = parse(shlex.split(line, comments=True)[1:])
        assert name != "run" or "config" in options or settings_from(RunCommand, options)


@pages_with(commands_to_run)
@pytest.mark.slow
def test_the_commands_run(page, user):
    lines = commands_to_run(page)
    if not any(line.startswith("mtbench run") for line in lines):  # The page takes a run as given.
        url = "@http://127.0.0.1:8000/v1"
        models = [f"{name}{url}" for name in ("baseline", "nightly", "step-1", "step-2")]
        for out in ("mtbench-run", "runs/old"):
            user("-m", "mtbench", "run", *models, "--judge=openai:j", "--limit=8", "--out", out)
    for line in lines:
        user("-m", *shlex.split(line, comments=True))


@pages_with(lambda page: blocks(page, "python"))
def test_the_python_runs(page, user):
    for block in blocks(page, "python"):
        user("example.py", file=block)


def test_the_config_pages_files_run(user):
    for block in blocks(ROOT / "docs" / "config.md", "toml"):
        user("-m", "mtbench", "run", "--limit=8", "--config", "example.toml", file=block)


def test_every_config_is_valid(tmp_path):
    texts = [block for page in PAGES for block in blocks(page, "toml")]
    for text in [*texts, (ROOT / "docs" / "examples" / "cope.toml").read_text()]:
        (tmp_path / "a.toml").write_text(text)
        assert settings_from(RunCommand, {"config": tmp_path / "a.toml", "models": ["a"]}).model


@pages_with(Path.exists)
def test_links_lead_somewhere(page):
    def is_broken(link):
        path, _, fragment = link.partition("#")
        target = page.parent / path if path else page
        return not target.exists() or (fragment and fragment not in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)]+)", page.read_text())
    assert list(filter(is_broken, links)) == []


def test_the_command_reference_is_current():
    # Python versions lay help out differently, but in the same words.
    assert PAGE.read_text().split() == reference().split(), "run `python -m tests.docs.reference`"
