"""The CPU time and peak memory of one more run, in a run folder of 30 runs and in one of 300.

A few runs are real, on MT-Bench and the simulator. The folder is then aged with copies of one of
them under new ids, and the runs after that are measured.
"""

import re
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.json import decode, encode
from msgspec.structs import replace

from benchmarks.processes import MTBENCH, Timing, timed
from benchmarks.simulator import Simulator
from benchmarks.suites import Options
from benchmarks.tables import Table
from mtbench_backends.store.journal import CallRow, key_of

_ID = re.compile(rb'(?<=["#])(?:[0-9a-f]{32}|[0-9a-f]{12})(?=")')
_WRITER = re.compile(r"(?<=\d{12})-[0-9a-f]{8}")  # In the name of its files.
_MEASURED = 3
AGES = (30, 300)


def one_run(kind: str, number: int, out: Path, engine: Simulator, judge: Simulator) -> list[Timing]:
    engine.weights["nightly"] = f"run {number}"
    engine.quality |= {"baseline": 6, f"run {number}": 6}
    both = [f"{name}@{engine.url}" for name in ("baseline", "nightly")]
    commands = [[MTBENCH, kind, *both, "--judge=openai:judge", f"--out={out}"]]
    if kind == "run":
        commands.append([MTBENCH, "compare", str(out), "baseline", "nightly"])
    return [timed([command], judge.environment, statuses=(0, 1)) for command in commands]


def copy_run(files: dict[Path, bytes], own_ids: set[bytes], number: int) -> None:
    def renamed(found: re.Match[bytes]) -> bytes:
        other = sha256(b"%d%s" % (number, found[0])).hexdigest()[: len(found[0])].encode()
        return other if found[0] in own_ids else found[0]

    def with_its_own_key(line: bytes) -> bytes:
        row = decode(line, type=CallRow)
        request = replace(row.request, seed=number)
        return encode(replace(row, request=request, key=key_of(row.identity, {}, request))) + b"\n"

    for path, content in files.items():
        content = _ID.sub(renamed, content)
        if path.parent.name == "calls":
            content = b"".join(map(with_its_own_key, content.splitlines()))
        copy = Path(_WRITER.sub(f"-{number:08x}", str(path)))
        copy.parent.mkdir(exist_ok=True)
        copy.write_bytes(content)


def rows(kind: str) -> Iterator[list[str]]:
    with (
        TemporaryDirectory() as home,
        Simulator(record=False).running() as engine,
        Simulator(provider="openai", judge=True, record=False).running() as judge,
    ):
        out = Path(home)
        one_run(kind, 1, out, engine, judge)
        first = {path: path.read_bytes() for path in out.rglob("*.jsonl")}
        one_run(kind, 2, out, engine, judge)
        second = {path: path.read_bytes() for path in out.rglob("*.jsonl") if path not in first}
        old_ids, ids = (set(_ID.findall(b"".join(each.values()))) for each in (first, second))
        done = 2
        for age in AGES:
            for number in range(done + 1, age - 1):
                copy_run(second, ids - old_ids, number)
            one_run(kind, age - 1, out, engine, judge)  # It indexes the copies.
            runs = [one_run(kind, age + more, out, engine, judge) for more in range(_MEASURED)]
            done = age + _MEASURED - 1
            cpu = min(sum(timing.cpu_seconds for timing in each) for each in runs)
            peak = max(timing.peak_mib for each in runs for timing in each)
            size = sum(path.stat().st_size for path in out.rglob("*.*")) / 2**20
            command = "`run`, then `compare`" if kind == "run" else "`gate`"
            yield [command, str(age), f"{size:.0f} MiB", f"{cpu:.2f} s", f"{peak:.0f} MiB"]


def old_folder(options: Options) -> Table:
    measured = (row for kind in ("run", "gate") for row in rows(kind))
    return ["Command", "Runs in the folder", "Folder", "CPU time", "Peak memory"], measured
