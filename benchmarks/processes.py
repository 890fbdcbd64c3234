"""Start the simulators, and time the processes that call them."""

import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent.parent
MTBENCH = str(Path(sys.executable).with_name("mtbench"))


@dataclass(frozen=True, order=True)
class Timing:
    """Start to exit, for processes that run side by side. CPU and memory are their sums."""

    seconds: float
    cpu_seconds: float
    peak_mib: float
    outputs: list[str]


def timed(
    commands: Sequence[Sequence[str]],
    environment: Mapping[str, str] | None = None,
    statuses: Sequence[int] = (0,),
) -> Timing:
    variables = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
        "PYTHONDONTWRITEBYTECODE": "",  # installed code has its bytecode
        "NO_PROXY": "127.0.0.1",
        "HF_HUB_OFFLINE": "1",
        **(environment or {}),
    }
    with tempfile.TemporaryDirectory() as scratch:
        logs = [
            (Path(scratch, f"{n}.out"), Path(scratch, f"{n}.err")) for n in range(len(commands))
        ]
        children = []
        started = time.perf_counter()
        for command, (out, err) in zip(commands, logs, strict=True):
            with out.open("wb") as stdout, err.open("wb") as stderr:
                children.append(
                    subprocess.Popen(command, env=variables, stdout=stdout, stderr=stderr)
                )
        usages = []
        for child in children:
            _, status, usage = os.wait4(child.pid, 0)
            child.returncode = os.waitstatus_to_exitcode(status)
            usages.append(usage)
        seconds = time.perf_counter() - started
        for child, (_, err) in zip(children, logs, strict=True):
            if child.returncode not in statuses:
                ending = err.read_text(errors="replace")[-3000:]
                sys.exit(f"{child.args!r:.300} ended with status {child.returncode}:\n{ending}")
        return Timing(
            seconds,
            cpu_seconds=sum(usage.ru_utime + usage.ru_stime for usage in usages),
            peak_mib=sum(usage.ru_maxrss for usage in usages) / 1024,  # Linux counts KiB
            outputs=[out.read_text(errors="replace") for out, _ in logs],
        )


@dataclass(frozen=True)
class Server:
    url: str
    environment: dict[str, str]

    def stats(self) -> dict[str, float]:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(self.url.removesuffix("/v1") + "/stats") as response:
            return dict(json.load(response))


@contextmanager
def simulator(options: str, *more: str) -> Iterator[Server]:
    command = [sys.executable, "-m", "benchmarks.simulator", *options.split(), *more]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as process:
        assert process.stdout
        try:
            yield Server(**json.loads(process.stdout.readline()))
        finally:
            process.kill()
