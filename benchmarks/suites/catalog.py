"""Every suite, in the order of docs/benchmarks.md, and what it needs."""

import os
import shutil
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import NamedTuple

from benchmarks.contenders import ON_ARENA_HARD, ON_MT_BENCH, ON_MULTICHALLENGE
from benchmarks.suites import Options
from benchmarks.tables import Table, table
from benchmarks.work import DATA


class Suite(NamedTuple):
    function: str  # It is imported only to be run, since some need a browser or PyTorch.
    title: str  # The heading above its table.
    about: str
    contenders: Sequence[str] = ()
    needs: Sequence[str] = ()
    timed: bool = True  # If not, a busy machine gives the same table.


SUITES = {
    "drop": Suite(
        "drop:time_and_cost",
        "Time and cost",
        "To catch a five-point drop in win rate, against Arena-Hard's scripts",
        ["bare", "mtbench", "official"],
        ["data"],
    ),
    "drop-rates": Suite(
        "drop:error_rates",
        "How often each catches it",
        "How often each catches that drop, and raises a false alarm",
        needs=["data"],
        timed=False,
    ),
    "latency": Suite("peers:latency", "MT-Bench", "1 and 8 checkpoints on MT-Bench", ON_MT_BENCH),
    "real-lengths": Suite(
        "peers:real_lengths",
        "Real lengths by question",
        "8 checkpoints on MT-Bench, each question with its published answers' lengths",
        needs=["data"],
    ),
    "gateway": Suite(
        "gateway:gateway", "Behind one gateway", "The judge and the checkpoints at one address"
    ),
    "arena-hard": Suite(
        "arena_hard:arena_hard",
        "Arena-Hard",
        "8 checkpoints on Arena-Hard v0.1",
        ON_ARENA_HARD,
    ),
    "multichallenge": Suite(
        "multichallenge:multichallenge",
        "MultiChallenge",
        "8 checkpoints on the 2025 questions",
        ON_MULTICHALLENGE,
        ["official_multichallenge"],  # Its clone has the questions too.
    ),
    "rate-limit": Suite(
        "limits:rate_limit",
        "Eight checkpoints on MT-Bench",
        "8 checkpoints on MT-Bench, under OpenAI's rate limit",
        ["mtbench", "inspect", "evalscope", "fastchat"],
    ),
    "rate-limit-lowered": Suite(
        "limits:lowered",
        "With a lower `max_tokens`",
        "The same, with the peers' judge set to fewer tokens",
        ["mtbench", "inspect", "evalscope", "fastchat"],
    ),
    "arena-hard-limited": Suite(
        "arena_hard:arena_hard_limited",
        "One checkpoint on Arena-Hard v2.0",
        "1 checkpoint on Arena-Hard v2.0, under OpenAI's rate limit",
        ["mtbench", "official", "evalscope"],
    ),
    "providers": Suite(
        "limits:providers", "Each provider's rule", "mtbench under each provider's rate limit"
    ),
    "overhead": Suite(
        "peers:overhead", "Instant replies", "10 checkpoints with instant replies", ON_MT_BENCH
    ),
    "scale": Suite("scale:scale", "Large jobs", "200 checkpoints, and 10,000 questions"),
    "features": Suite(
        "features:features", "Every way to run", "Every benchmark, --dry-run and the gate"
    ),
    "old-folder": Suite(
        "old_folder:old_folder", "An old run folder", "A folder with 30 and with 300 earlier runs"
    ),
    "log-draw": Suite("logs:draw", "Drawing from a log", "A gate on 200,000 logged conversations"),
    "early-stop": Suite("logs:stop", "Stopping early", "A gate on 80 and on 2,000 questions"),
    "commands": Suite(
        "commands:commands", "Commands that call no model", "report, compare, export and the rest"
    ),
    "page": Suite(
        "page:page",
        "The report page",
        "Writing and opening the HTML report",
        needs=["data", "chromium"],
    ),
    "serving": Suite("serving:sweep", "A training run", "64 checkpoints on 4 simulated GPUs"),
    "serving-experts": Suite(
        "serving:experts", "Mixtures of experts", "32 checkpoints on 1 simulated GPU"
    ),
    "serving-adapters": Suite("serving:adapters", "LoRA adapters", "16 on 1 simulated GPU"),
    "serving-real": Suite(
        "serving:real", "A real vLLM", "8 checkpoints on the vLLM on PATH", needs=["vllm"]
    ),
}


def measure(name: str, options: Options) -> tuple[str, str]:
    suite = SUITES[name]
    measured: Table = resolve_name(f"benchmarks.suites.{suite.function}")(options)
    return table(suite.title, *measured)


def lacking(needs: Sequence[str]) -> str:
    """In words, which of these needs and contenders this machine cannot supply."""
    has = {
        "data": (DATA.is_dir(), f"the published answers and verdicts in {DATA}"),
        "official": (os.environ.get("ARENA_HARD_AUTO"), "a clone named by ARENA_HARD_AUTO"),
        "official_multichallenge": (
            os.environ.get("MULTICHALLENGE"),
            "a clone named by MULTICHALLENGE",
        ),
        "chromium": (shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium"),
        "vllm": (shutil.which("vllm"), "`vllm` on PATH"),
    }
    return " and ".join(
        words for name, (found, words) in has.items() if name in needs and not found
    )
