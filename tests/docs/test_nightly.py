"""The nightly recipe: linted, and its shell steps run against simulated servers."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

RECIPE = Path(__file__).parents[2] / "docs/examples/nightly.yml"


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint on PATH")
def test_actionlint_accepts_the_recipe():
    subprocess.run(["actionlint", RECIPE], check=True)


def night(lab, candidate):
    """The names of the steps that failed, and the job's summary."""
    summary = lab.home / "summary.md"
    summary.write_text("")
    environment = os.environ | {
        "BASELINE": lab.model("release"),
        "CANDIDATE": lab.model(candidate),
        "JUDGE": lab.options["judge"],
        "GITHUB_STEP_SUMMARY": str(summary),
    }
    command = shlex.join([sys.executable, "-P", "-m", "mtbench"])
    own = shlex.join(["--questions", str(lab.questions), "--references", "none"])
    shim = (
        f'pip() {{ :; }}; mtbench() {{ [ "$1" = gate ] && set -- "$@" {own}; {command} "$@"; }}\n'
    )
    failed = []
    for step in yaml.safe_load(RECIPE.read_text())["jobs"]["gate"]["steps"]:
        if "run" in step and (not failed or step.get("if") == "always()"):
            script = ["bash", "-ec", shim + step["run"]]
            if subprocess.run(script, cwd=lab.home, env=environment).returncode:
                failed.append(step["name"])
    return failed, summary.read_text()


def test_good_bad_and_broken_nights(lab):
    lab.server.quality = {"release": 7, "good": 8, "bad": 3}
    failed, summary = night(lab, "good")
    assert not failed and summary.startswith("## PASSED")

    lab.forget_requests()
    failed, summary = night(lab, "bad")
    assert failed == ["Gate"] and summary.startswith("## FAILED")
    assert lab.calls()[0] == 16  # The baseline costs nothing again.
    assert (lab.home / "reports/report.html").exists()

    lab.server.models = {"release"}
    failed, summary = night(lab, "absent")
    assert failed == ["Gate"] and summary.startswith("## NOT COMPARED")
