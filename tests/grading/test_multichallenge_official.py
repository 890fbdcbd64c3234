"""Our requests and scores on MultiChallenge, against those of its own code.

That code states no licence, so these tests run it from the clone that $MULTICHALLENGE names.
"""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from benchmarks.contenders import driver_command, install
from benchmarks.drivers.job import MULTICHALLENGE, Job
from benchmarks.processes import MTBENCH, timed
from benchmarks.simulator import Simulator
from benchmarks.work import work_of

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not Path(os.environ.get("MULTICHALLENGE", ""), "src/evaluator.py").is_file(),
        reason="needs $MULTICHALLENGE to name a clone of ekwinox117/multi-challenge",
    ),
    pytest.mark.xdist_group("multichallenge"),  # They share an environment, made on first use.
]

OFFICIAL = "official_multichallenge"
MODEL, JUDGE = "gpt-4o-mini", "gpt-4o-2024-08-06"
CONVERSATIONS = 273


class Provider:
    """One simulated OpenAI for both sides, which keeps the requests of the latest run."""

    def __init__(self, folder):
        self.folder, self.work, self.bodies = folder, work_of(MULTICHALLENGE), []
        self.server = Simulator(provider="openai", intercept=self._reply, record=False)
        self._judge = Simulator(provider="openai", judge=True)

    async def _reply(self, request, body):
        self.bodies.append(body)
        # Only we send a seed. Without it, the same prompt gets the same reply on both sides.
        unseeded = {name: value for name, value in body.items() if name != "seed"}
        return (self._judge if body["model"] == JUDGE else self.server).complete(request, unseeded)

    def run_ours(self, model):
        """Its percentages: overall, and for each axis."""
        options = [f"--data-dir={self.work.clone}", f"--questions={self.work.questions}"]
        options += [f"--benchmark={MULTICHALLENGE}", f"--judge=openai:{JUDGE}", "--json"]
        output = self._run([MTBENCH, "run", model, *options, f"--out={self.folder / 'ours'}"])
        (result,) = json.loads(output)["models"].values()
        assert result["judged"] == CONVERSATIONS
        shares = {"Overall Score": result["score"]} | result["categories"]
        return {name: f"{100 * share:.2f}" for name, share in shares.items()}

    def run_official(self, model):
        """The same, as its `ResultParser` computes them."""
        job = Job(
            benchmark=MULTICHALLENGE,
            models=[model],
            server=self.server.url,
            max_tokens=0,  # It sends no caps.
            judge=JUDGE,
            judge_max_tokens=0,
            questions=str(self.work.questions),
            references="",
            judge_prompts="",
            out=str(self.folder / "official"),
            concurrency=8,
            options={},
        )
        assert int(self._run(driver_command(OFFICIAL, job)).split()[-1]) == CONVERSATIONS
        (scores,) = Path(job.out).glob("*.txt")
        return dict(re.findall(r"(Overall Score|\w+): ([\d.]+)%", scores.read_text()))

    def requests_to(self, model):
        """Sorted by their messages, without our probes and checks, whose caps are tiny."""
        asked = [body for body in self.bodies if body["model"] == model]
        work = [body for body in asked if body.get("max_completion_tokens", 17) > 16]
        return sorted(work, key=lambda body: json.dumps(body["messages"], sort_keys=True))

    def _run(self, command):
        self.bodies.clear()
        return timed([command], self.server.environment).outputs[0]


@pytest.fixture
def provider(tmp_path):
    provider = Provider(tmp_path)
    with provider.server.running():
        yield provider


def assert_only_a_seed_and_a_cap_are_added(ours, official, cap):
    assert len(ours) == len(official) == CONVERSATIONS
    for our, their in zip(ours, official, strict=True):
        # The official client spells out this default when it asks for JSON.
        their = {"stream": False} | their
        added = {"seed": our["seed"], "max_completion_tokens": cap}
        assert not added.keys() & their.keys()
        assert {"stream": False} | our == their | added


def test_requests_and_score_are_the_official_ones(provider):
    score = provider.run_official(MODEL)
    answers, judgments = provider.requests_to(MODEL), provider.requests_to(JUDGE)

    assert provider.run_ours(f"openai:{MODEL}") == score
    assert_only_a_seed_and_a_cap_are_added(provider.requests_to(MODEL), answers, 8192)
    assert_only_a_seed_and_a_cap_are_added(provider.requests_to(JUDGE), judgments, 4096)
    assert all("response_format" in body for body in judgments)
    # The axes differ, so a mean over all rows would not have passed.
    assert len(set(score.values())) == 5


@pytest.mark.parametrize("number", range(12))
def test_published_answers_get_the_official_prompts_and_score(provider, number):
    file = sorted(provider.work.clone.glob("data/final_model_responses/*.jsonl"))[number]
    score = provider.run_official(str(file))
    judgments = provider.requests_to(JUDGE)

    assert provider.run_ours(str(file)) == score
    assert_only_a_seed_and_a_cap_are_added(provider.requests_to(JUDGE), judgments, 4096)


def test_the_official_evaluator_crashes_without_our_driver():
    """So it sends no cap at all, and 4,096 is only what its source means to send."""
    code = "from src.evaluator import Evaluator; Evaluator([], {})"
    finished = subprocess.run(
        [install(OFFICIAL), "-B", "-c", code],
        cwd=work_of(MULTICHALLENGE).clone,
        capture_output=True,
        text=True,
    )
    assert "unexpected keyword argument 'max_tokens'" in finished.stderr
