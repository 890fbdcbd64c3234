"""Standard error: messages, and progress that is live in a terminal and plain lines in a log."""

import logging
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING

from mtbench.api.job import Job
from mtbench.progress import Progress
from mtbench.reports.text import plain

if TYPE_CHECKING:
    from rich.live import Live

LOG_LINE_SECONDS = 10
LONG_WAIT_SECONDS = 15
SAVED = "Every reply so far is saved."


def say(message: str) -> None:
    with suppress(OSError):  # A closed or full log must not end the run.
        print(plain(message), file=sys.stderr, flush=True)


class SayHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@dataclass(frozen=True)
class ResumeLine:
    """A command's last line."""

    job: Job
    usual: str  # How to resume, unless the run knows another way.
    json: bool

    def say(self, unfinished: str) -> None:
        """`unfinished` says how the command stands, if running it again would finish it."""
        if how := self.job.how_to_resume or (unfinished and self.usual):
            words, _, command = how.partition("\n")
            say(f"{unfinished} {words}".strip())
            if command:
                say(command + " --json" * self.json)


class ProgressDisplay:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._live: Live | None = None
        self._last_line = time.monotonic()

    def close(self) -> None:
        if self._live:
            self._live.stop()
        if (progress := self._job.progress()) and (progress.answered or progress.judged):
            say(", ".join(_counts(progress)))

    def update(self) -> None:
        if not (progress := self._job.progress()):
            return
        if sys.stderr.isatty():
            self._draw(progress)
        elif time.monotonic() - self._last_line >= LOG_LINE_SECONDS:
            self._last_line = time.monotonic()
            say(", ".join(_counts(progress) + _outlook(progress)))

    def _draw(self, progress: Progress) -> None:
        from rich.console import Console, Group
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.text import Text

        if not self._live:
            self._live = Live(console=Console(stderr=True), transient=True, auto_refresh=False)
            self._live.start()
        bar = ProgressBar(progress.expected or None, progress.done, width=60)
        lines = "\n".join(plain(", ".join(line(progress))) for line in (_counts, _outlook))
        self._live.update(Group(bar, Text(f"\n{lines}")), refresh=True)


def _counts(progress: Progress) -> list[str]:
    counts = []
    if progress.answers_expected or not progress.judgments_expected:
        counts.append(f"answered {progress.answered}/{progress.answers_expected}")
    if progress.judgments_expected:
        counts.append(f"judged {progress.judged}/{progress.judgments_expected}")
    counts.append(f"{progress.cached} from the cache")
    if progress.pending:
        counts.append(f"{progress.pending} in a batch")
    if progress.failed:
        counts.append(f"{progress.failed} failed or not sent")  # As under --max-cost.
    return counts


def _outlook(progress: Progress) -> list[str]:
    outlook = [f"{progress.retrying} retrying"]
    if left := progress.seconds_left:
        outlook.append(f"about {timedelta(seconds=round(left))} left")
    if progress.waiting and progress.waiting[1] >= LONG_WAIT_SECONDS:
        outlook.append(f"waiting {progress.waiting[1]:.0f} s for {progress.waiting[0]}")
    return outlook
