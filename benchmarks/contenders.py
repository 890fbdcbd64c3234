"""Give the same work to any contender, and check that it did all of it."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.drivers.job import MT_BENCH, MULTICHALLENGE, Job, read_rows
from benchmarks.processes import MTBENCH, Server, Timing, simulator, timed
from benchmarks.work import CACHE, Work, work_of
from mtbench.questions.benchmarks import BENCHMARKS

JUDGE = "gpt-6.1-terra"  # a name with a known price, as a user's judge has
MOST_REGRADED = 96
MOST_HISTORY_CHECKS = 40  # for each checkpoint: two for each history that is the longest so far
_TIMED_OUT = 124  # the exit status of `timeout`

REQUIREMENTS = {
    "inspect": ["inspect-ai==0.3.299", "openai==3.77.0"],
    "evalscope": ["evalscope==1.16.0", "scikit-learn"],
    "fastchat": [
        "fschat==0.2.36",
        "openai==0.28.1",
        "anthropic<0.8",
        "torch==2.13.0",
        "transformers<5",
        "accelerate",
        "pandas",
        "psutil",
    ],
    "official": ["openai==3.77.0", "tiktoken", "pandas", "shortuuid", "tqdm", "pyyaml", "boto3"],
    "official_multichallenge": [
        "openai==1.53.0",
        "httpx==0.27.2",  # 0.28 lacks an argument that this openai passes
        "pydantic==2.10.6",
        "python-dotenv==1.0.1",
        "tqdm==4.66.2",
    ],
}
PEERS = list(REQUIREMENTS)
NAMES = {
    "bare": "Bare client",
    "mtbench": "mtbench",
    "api": "mtbench API",
    "inspect": "Inspect",
    "evalscope": "EvalScope",
    "fastchat": "FastChat",
    "official": "Official scripts",
    "official_multichallenge": "Official scripts",
}
ON_MT_BENCH = ["bare", "mtbench", "api", "inspect", "evalscope", "fastchat"]
ON_ARENA_HARD = ["bare", "mtbench", "api", "official", "evalscope"]
ON_MULTICHALLENGE = ["bare", "mtbench", "api", "official_multichallenge"]


@dataclass(frozen=True)
class Tuning:
    """Settings for the bare client and the peers. Ours always runs on its defaults."""

    concurrency: int = 80  # conversations at once: for each checkpoint, or in all for bare
    processes: int = 1  # the checkpoints are dealt among them
    judge_max_tokens: int | None = None  # the benchmark's own
    question_order: tuple[int, ...] = ()  # for bare; without it, one checkpoint after another
    stop_after: int | None = None  # seconds; a contender that is stopped has scored nothing


@dataclass(frozen=True)
class Trial:
    timing: Timing
    judged: int  # turns that the contender scored
    expected: int
    games: int  # judgments for each turn
    checks: tuple[int, int]  # the most answers and judgments that are not part of the work
    engine: dict[str, float]  # the simulators' counts, for this trial alone
    judge: dict[str, float]

    def checked(self, calls: int | None = None) -> Timing:
        """The timing, provided that every turn was scored with the expected number of calls."""
        calls = self.expected if calls is None else calls
        done = (self.judged, self.engine["answers"], self.judge["judgments"])
        wanted = (self.expected, calls, self.games * calls)
        spare = (0, *self.checks)
        if not all(n <= got <= n + more for got, n, more in zip(done, wanted, spare, strict=True)):
            sys.exit(f"(scores, answers, judgments) are {done}, not {wanted}")
        return self.timing


@dataclass(frozen=True)
class Arena:
    """An engine, a judge and an output folder. A second run in it is a rerun."""

    engine: Server
    judge: Server
    provider: str
    folder: Path
    benchmark: str = MT_BENCH

    def run(
        self,
        contender: str,
        models: list[str],
        tuning: Tuning = Tuning(),
        questions: Path | None = None,
    ) -> Trial:
        work = work_of(self.benchmark)
        work = work._replace(questions=questions or work.questions)
        if contender == "mtbench":
            commands = [self.command(models) + ([f"--questions={questions}"] if questions else [])]
        else:
            shares = range(tuning.processes)
            commands = [self._driver(contender, models, share, tuning, work) for share in shares]
        # Besides probes, ours makes tiny calls to see whether a model thinks and whether the
        # judge's key works, and whether the server drops turns of a long history. In a folder
        # with verdicts, it has a few graded again.
        per_model = 2 + MOST_HISTORY_CHECKS * (self.benchmark == MULTICHALLENGE)
        checks = (per_model * len(models), 1 + MOST_REGRADED * self.folder.exists())
        checks = checks if contender in ("mtbench", "api") else (0, 0)
        before = self.engine.stats(), self.judge.stats()
        if tuning.stop_after:
            commands = [["timeout", str(tuning.stop_after), *command] for command in commands]
        timing = timed(commands, self.judge.environment, statuses=(0, _TIMED_OUT))
        engine, judge = (
            {name: count - earlier[name] for name, count in server.stats().items()}
            for server, earlier in zip((self.engine, self.judge), before, strict=True)
        )
        if tuning.stop_after and timing.seconds >= tuning.stop_after:
            judged = 0
        elif contender == "mtbench":
            results = json.loads(timing.outputs[0])["models"]
            judged = sum(results[model]["judged"] for model in models)
        else:
            judged = sum(int(output.split()[-1]) for output in timing.outputs)
        turns = sum(len(row.get("turns", [""])) for row in read_rows(work.questions))
        return Trial(timing, judged, turns * len(models), work.games, checks, engine, judge)

    def command(self, models: list[str]) -> list[str]:
        sources = [f"{model}@{self.engine.url}" for model in models]
        options = ["--judge", f"{self.provider}:{JUDGE}", "--out", str(self.folder), "--json"]
        if self.benchmark != MT_BENCH:
            more = {"benchmark": self.benchmark} | work_of(self.benchmark).options
            options += [f"--{name.replace('_', '-')}={value}" for name, value in more.items()]
        return [MTBENCH, "run", *sources, *options]

    def _driver(
        self, contender: str, models: list[str], share: int, tuning: Tuning, work: Work
    ) -> list[str]:
        rules = BENCHMARKS[self.benchmark]
        job = Job(
            benchmark=self.benchmark,
            models=models[share :: tuning.processes],
            server=self.engine.url,
            max_tokens=rules.max_tokens,
            judge=JUDGE,
            judge_max_tokens=tuning.judge_max_tokens or rules.judge_max_tokens,
            questions=str(work.questions),
            references=str(work.references or ""),
            judge_prompts=str(work.judge_prompts),
            out=str(self.folder / str(share)),
            concurrency=tuning.concurrency,
            options=work.options,
            question_order=tuning.question_order,
        )
        return driver_command(contender, job)


def driver_command(contender: str, job: Job) -> list[str]:
    python = install(contender) if contender in PEERS else sys.executable
    module = "bare" if contender == "bare" else f"with_{contender}"
    return [python, "-m", f"benchmarks.drivers.{module}", json.dumps(job._asdict())]


@contextmanager
def arena(
    engine: str = "instant",
    judge: str = "instant",
    provider: str = "openai",
    limits: str = "",
    benchmark: str = MT_BENCH,
    published: Path | None = None,
) -> Iterator[Arena]:
    lengths = ["--published", str(published)] if published else []
    with (
        simulator(f"--pace {engine} --lengths {benchmark}", *lengths) as server,
        simulator(f"--judge --pace {judge} --provider {provider} {limits}") as host,
        tempfile.TemporaryDirectory() as scratch,
    ):
        yield Arena(server, host, provider, Path(scratch) / "run", benchmark)


def checkpoints(count: int) -> list[str]:
    return [f"checkpoint-{100 * step}" for step in range(1, count + 1)]


def install(peer: str) -> str:
    """The Python of the peer's own environment, which is made on first use."""
    home = CACHE / peer
    python, receipt = str(home / "bin/python"), home / "requirements.txt"
    wanted = "\n".join(REQUIREMENTS[peer])
    if not receipt.exists() or receipt.read_text() != wanted:
        print(f"Installing {NAMES[peer]} in {home}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        pip = [python, "-m", "pip", "install", "--quiet", *REQUIREMENTS[peer]]
        subprocess.run(pip, check=True, stdout=sys.stderr)
        receipt.write_text(wanted)
    return python
