"""Catching a five-point drop in win rate: `mtbench gate` against Arena-Hard's own scripts."""

import json
import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random
from statistics import fmean
from tempfile import TemporaryDirectory, mkdtemp
from typing import NamedTuple

import numpy as np

from benchmarks.contenders import JUDGE, NAMES, driver_command
from benchmarks.drivers.job import Job, read_rows
from benchmarks.drop.games import Pool, gate, official_result, pool_of
from benchmarks.drop.judge import ReplayingJudge
from benchmarks.prices import dollars
from benchmarks.processes import MTBENCH, timed
from benchmarks.simulator import BatchedEngine, Hosted, Simulator, writing
from benchmarks.statistics.gating import calls, fails
from benchmarks.suites import Options
from benchmarks.suites.logs import timed_gate
from benchmarks.tables import Table, seconds
from benchmarks.work import DATA, work_of
from mtbench.questions.benchmarks import BENCHMARKS
from mtbench.statistics.sequential import questions_to_catch

DROP = 0.05
RULES = BENCHMARKS["arena-hard-v0.1"]
BASELINE = RULES.baseline  # The official scripts take no other name. Its answers are simulated.
# Arena-Hard's own size, and that on which its score can catch the drop as often as the gate does.
PUBLISHED_SIZE, MATCHED_SIZE = 500, 800
REPLAYS = 1000
# Where a gate stops varies from run to run, so its rows are means. The runs mostly wait, and
# overlap, but start apart so that they do not compete for the cores.
GATE_RUNS, SECONDS_APART = 10, 4


class Run(NamedTuple):
    seconds: float
    answered: float
    judged: float
    dollars: float


def error_rates(options: Options) -> Table:
    pool = pool_of(DATA)

    def replays(test: Callable, questions: int, drop: float) -> list:
        random = Random(f"{questions} {drop}")
        return [test(pool.deal(questions, drop, random), random=random) for _ in range(REPLAYS)]

    def rows() -> Iterator[list[str]]:
        false_alarms = {}
        for mode, name in (("one-token", "`mtbench gate`"), ("pairwise", "With `--mode pairwise`")):
            size = questions_to_catch(DROP, mode)
            worse, equal = (replays(partial(gate, mode=mode), size, drop) for drop in (DROP, 0))
            false_alarms[mode] = fails(equal)
            judged = f"{calls(worse) * size:.0f} / {calls(equal) * size:.0f}"
            yield [name, str(size), f"{fails(worse):.1%}", f"{fails(equal):.1%}", judged]
        for size in (PUBLISHED_SIZE, MATCHED_SIZE):
            worse, equal = (np.array(replays(official_result, size, drop)) for drop in (DROP, 0))
            threshold = np.quantile(equal[:, 0], false_alarms["one-token"])
            for name, column, below in (
                ("Official scripts: the interval is below 50%", 1, 0.5),
                (f"Official scripts: the score is below {threshold:.1%}", 0, threshold),
            ):
                shares = (f"{np.mean(each[:, column] < below):.1%}" for each in (worse, equal))
                yield [name, str(size), *shares, f"{size} / {size}"]

    return ["Test", "Questions", "Caught", "False alarms", "Judged, if worse / equal"], rows()


def time_and_cost(options: Options) -> Table:
    def rows() -> Iterator[list[str]]:
        with TemporaryDirectory() as scratch:
            trials = Trials(Path(scratch), pool_of(DATA), _questions())
            trials.store_baseline()
            ours = None
            for contender, name, candidate, measure in (
                ("mtbench", "`mtbench gate`", "worse", trials.gates),
                ("api", NAMES["api"], "worse", partial(trials.gates, through="API")),
                ("mtbench", "`mtbench gate`", "equal", partial(trials.gates, drop=0)),
                (
                    "mtbench",
                    "With `--mode pairwise`",
                    "worse",
                    partial(trials.gates, mode="pairwise"),
                ),
                ("official", NAMES["official"], "either", partial(trials.official, PUBLISHED_SIZE)),
                ("official", NAMES["official"], "either", partial(trials.official, MATCHED_SIZE)),
                ("bare", "Bare client, explained", "either", partial(trials.bare, MATCHED_SIZE)),
            ):
                if contender in options.contenders:
                    run = measure()
                    ours = ours or (run if contender == "mtbench" else None)
                    yield _row(name, candidate, run, ours if contender == "official" else None)
            if "bare" in options.contenders and ours:
                floor = trials.bare(round(ours.judged), one_token=True)
                yield _row("Bare client, one token", "either", floor, ours)

    header = ["Contender", "Candidate", "Answered", "Judged", "Time", "Judge's bill"]
    return [*header, "The gate's time is", "Its bill is"], rows()


def _row(name: str, candidate: str, run: Run, ours: Run | None) -> list[str]:
    figures = [
        f"{run.answered:.0f}",
        f"{run.judged:.0f}",
        seconds(run.seconds),
        f"${run.dollars:.2f}",
    ]
    if not ours:
        return [name, candidate, *figures, "", ""]
    ratios = ours.seconds / run.seconds, ours.dollars / run.dollars
    return [name, candidate, *figures, *(f"{ratio:.2f}x" for ratio in ratios)]


def _questions() -> list[dict]:
    """Both versions' hard prompts, shuffled so that the first few hundred are like the rest."""
    versions = (work_of(f"arena-hard-{version}").questions for version in ("v0.1", "v2.0"))
    prompts = list(dict.fromkeys(row["prompt"] for path in versions for row in read_rows(path)))
    Random(0).shuffle(prompts)
    return [{"uid": f"q{n}", "category": RULES.name, "prompt": p} for n, p in enumerate(prompts)]


@dataclass(frozen=True)
class Trials:
    """Each run has an engine and a judge to itself."""

    folder: Path
    pool: Pool
    questions: list[dict]

    @property
    def _shared(self) -> dict:
        questions = str(self.folder / "questions.jsonl")
        return {"questions": questions, "max_tokens": RULES.max_tokens, "temperature": 0}

    def store_baseline(self) -> None:
        """The same answers, in a run folder and in Arena-Hard's format."""
        _write_rows(Path(self._shared["questions"]), self.questions)
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in self._shared.items()]
        with Simulator(lengths=RULES.name, record=False).running() as engine:
            baseline = f"{BASELINE}@{engine.url}"
            timed([[MTBENCH, "run", baseline, *flags, f"--out={self.folder / 'stored'}"]])
        rows = []
        for row in self.questions:
            text = writing.answer(BASELINE, 5, [("user", row["prompt"])], None, RULES.name)
            messages = [{"role": "assistant", "content": {"answer": text}}]
            rows.append({"uid": row["uid"], "model": BASELINE, "messages": messages})
        _write_rows(self.folder / f"{BASELINE}.jsonl", rows)

    def gates(self, through: str = "command", drop: float = DROP, **more: str) -> Run:
        def once(number: int) -> Run:
            out = shutil.copytree(
                self.folder / "stored", mkdtemp(dir=self.folder), dirs_exist_ok=True
            )
            options = self._shared | {"judge": f"openai:{JUDGE}", "detect": DROP, "out": out} | more
            time.sleep(number * SECONDS_APART)
            with self._servers(f"candidate-{number}", drop) as (engine, judge):
                models = [BASELINE, f"candidate-{number}@{engine.url}"]
                timing = timed_gate(models, options, through, judge.environment)
            judged = json.loads(timing.outputs[0])["questions_judged"]
            return _run(timing.seconds, judged, engine, judge)

        with ThreadPoolExecutor(GATE_RUNS) as threads:
            return Run(*map(fmean, zip(*threads.map(once, range(GATE_RUNS)), strict=True)))

    def official(self, size: int) -> Run:
        return self._driver("official", size, options={"show_result": RULES.name})

    def bare(self, size: int, *, one_token: bool = False) -> Run:
        if not one_token:
            return self._driver("bare", size)
        prompt = self.folder / "one-token.jsonl"
        game = "{question}\n<reply_A>{answer_a}</reply_A>\n<reply_B>{answer_b}</reply_B>"
        _write_rows(prompt, [{"system": "Which reply is better, A or B?", "template": game}])
        return self._driver("bare", size, judge_prompts=str(prompt), judge_max_tokens=1)

    def _driver(self, contender: str, size: int, **changes: object) -> Run:
        """With every question under way at once, since the judge has no rate limit."""
        home = Path(mkdtemp(dir=self.folder))
        _write_rows(home / "questions.jsonl", self.questions[:size])
        with self._servers("candidate-0", DROP) as (engine, judge):
            job = Job(
                benchmark=RULES.name,
                models=["candidate-0"],
                server=engine.url,
                max_tokens=RULES.max_tokens,
                judge=JUDGE,
                judge_max_tokens=RULES.judge_max_tokens,
                questions=str(home / "questions.jsonl"),
                references=str(self.folder / f"{BASELINE}.jsonl"),
                judge_prompts=str(work_of(RULES.name).judge_prompts),
                out=str(home / "out"),
                concurrency=size,
                options={},
            )
            timing = timed([driver_command(contender, job._replace(**changes))], judge.environment)
        done = int(timing.outputs[0].split()[-1]), engine.stats.answers, judge.stats.judgments
        assert done == (size, size, 2 * size), f"(scores, answers, judgments) are {done}"
        return _run(timing.seconds, size, engine, judge)

    @contextmanager
    def _servers(self, candidate: str, drop: float) -> Iterator[tuple[Simulator, Simulator]]:
        engine = Simulator(lengths=RULES.name, pace=BatchedEngine(), record=False)
        judge = ReplayingJudge(provider="openai", judge=True, pace=Hosted(), record=False)
        games = self.pool.deal(len(self.questions), drop, Random(candidate))
        judge.expect(BASELINE, candidate, [row["prompt"] for row in self.questions], games)
        with engine.running(), judge.running():
            yield engine, judge


def _run(took: float, judged: int, engine: Simulator, judge: Simulator) -> Run:
    bill = dollars(judge.stats.input_tokens, judge.stats.output_tokens)
    return Run(took, engine.stats.answers, judged, bill)


def _write_rows(path: Path, rows: list[dict]) -> None:
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
