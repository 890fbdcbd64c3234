"""Runs the commands of the guides and the README against simulated servers.

    python -m tests.docs.guides [PAGE ...]          rewrites the pages' output blocks
    python -m tests.docs.guides PAGE --hold FOLDER  sets a page's scene up for you to type in

A page's `sh` blocks run in order, except those that install something. A `text` block straight
after one is its output. A comment before the command may set these, as in
`<!-- status = 1, show = ["Result", ["FAILED", 1]] -->`:

    status  The exit status, 0 by default. With 130, the command is stopped by Ctrl-C.
    show    The parts of the output to keep. Each runs from the next line that has the text to the
            end of its paragraph, or for the given number of lines.
"""

import argparse
import math
import os
import re
import shlex
import signal
import subprocess
import sysconfig
import tempfile
import time
import tomllib
from pathlib import Path

from tests.docs.scenes import SCENES, scene_of

ROOT = Path(__file__).parents[2]
PAGES = {page.stem: page for page in [ROOT / "README.md", *ROOT.glob("docs/guides/*.md")]}
PAGES_PORT = 8000
CTRL_C = 130
TIMEOUT = 180
STEP = re.compile(
    r"^(?:<!-- (?P<settings>[^\n]*) -->\n)?```sh\n(?P<command>[^`]*)```\n"
    r"(?:\n```text\n(?P<output>(?s:.*?))^```\n)?",
    re.MULTILINE,
)
# Without a terminal, a slow run prints this line now and then. Only the last is always there.
EARLIER_PROGRESS = re.compile(r"^answered \d+/.*\n(?=(?s:.*)^answered \d+/)", re.MULTILINE)
TIMES = re.compile(r"\d{4}-\d\d-\d\d(?: \d\d:\d\d)?|\d+% of GPU time")
# The gate tests for empty answers in every round that was answered before the judge decided. How
# many those are depends on timing, and so does the width of that test's interval.
EMPTY_INTERVAL = re.compile(r"^(empty .* to )\+0\.\d", re.MULTILINE)
# Dollars and tokens move a little with the order in which replies arrive, which decides the items
# that are graded again to check the judge, and those that a dry run estimates from.
AMOUNT = re.compile(r"((?<=\$)\d+\.\d+|\d[\d,]+,\d{3})")


def replayed(name, folder):
    """The page, with today's output in each block that differs by more than chance."""
    with scene_of(name, folder) as scene:
        return STEP.sub(lambda step: _replayed(step, scene), PAGES[name].read_text())


def _replayed(step, scene):
    command = step["command"]
    if "pip install" in command:
        return step[0]
    settings = tomllib.loads(f"all = {{{step['settings'] or ''}}}")["all"]
    expected = settings.get("status", 0)
    status, output = _run(command, scene, interrupt=expected == CTRL_C)
    assert status == expected, f"{command}exited with {status}, not {expected}:\n{output}"
    if step["output"] is None:
        return step[0]
    output = excerpt(output, settings["show"]) if "show" in settings else output
    if _alike(output, step["output"]):
        return step[0]
    return f"{step.string[step.start() : step.start('output')]}{output}```\n"


def _run(command, scene, interrupt):
    """The exit status, and both streams in the order that a terminal 100 columns wide shows."""
    ours, theirs = f"127.0.0.1:{scene.port}", f"127.0.0.1:{PAGES_PORT}"
    environment = os.environ | scene.environment | {"COLUMNS": "100", "PYTHONUNBUFFERED": "1"}
    environment["PATH"] = os.pathsep.join(
        [str(scene.machine.folder), sysconfig.get_path("scripts"), os.environ["PATH"]]
    )
    with tempfile.TemporaryFile("w+") as file:
        process = subprocess.Popen(
            ["bash", "-ec", command.replace(theirs, ours)],
            cwd=scene.folder,
            env=environment,
            stdout=file,
            stderr=file,
            process_group=0,
        )
        try:
            if interrupt:
                _wait_until(lambda: scene.has_stalled() or process.poll() is not None)
                os.killpg(process.pid, signal.SIGINT)
            process.wait(TIMEOUT)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGTERM)
                process.wait()
        file.seek(0)
        output = EARLIER_PROGRESS.sub("", file.read().replace(ours, theirs))
    return process.returncode, re.sub(r" +\n", "\n", output).lstrip("\n")


def _wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline, "the command never reached its stall"
        time.sleep(0.05)


def excerpt(output, parts):
    """The chosen parts of the output, with `...` wherever text is left out."""
    rest, kept = output.splitlines(), []
    for part in parts:
        text, count = (part, None) if isinstance(part, str) else part
        start = next((index for index, line in enumerate(rest) if text in line), None)
        assert start is not None, f"no further line has {text!r}:\n{output}"
        end = start + (count or [*rest[start:], ""].index(""))
        kept += (["..."] if any(rest[:start]) else rest[:start]) + rest[start:end]
        rest = rest[end:]
    return "\n".join([*kept, *["..."] * any(rest)]) + "\n"


def _alike(*outputs):
    steady = (EMPTY_INTERVAL.sub(r"\1", TIMES.sub("", output)) for output in outputs)
    first, second = map(AMOUNT.split, steady)
    return first[::2] == second[::2] and all(
        math.isclose(*(float(text.replace(",", "")) for text in pair), rel_tol=0.02, abs_tol=0.011)
        for pair in zip(first[1::2], second[1::2], strict=True)
    )


def hold(name, folder, port):
    folder.mkdir(parents=True)
    with scene_of(name, folder, port) as scene:
        exports = {key: shlex.quote(value) for key, value in scene.environment.items()}
        exports["PATH"] = f'{shlex.quote(str(scene.machine.folder))}:"$PATH"'
        lines = [f"export {key}={value}\n" for key, value in exports.items()]
        (script := scene.folder / "scene.sh").write_text(
            "".join([*lines, f"cd {shlex.quote(str(scene.folder))}\n"])
        )
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        print(f"In another shell, run `. {script}`. Ctrl-C or SIGTERM ends the scene.", flush=True)
        signal.pause()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("pages", nargs="*", metavar="PAGE", help=", ".join(SCENES))
    parser.add_argument("--hold", type=Path, metavar="FOLDER", help="a folder to create")
    parser.add_argument("--port", type=int, default=PAGES_PORT, help="of a held scene's server")
    options = parser.parse_args()
    if set(options.pages) - set(PAGES) or (options.hold and len(options.pages) != 1):
        parser.error(f"the pages are {', '.join(PAGES)}, and --hold takes one of them")
    if options.hold:
        hold(options.pages[0], options.hold, options.port)
        return
    for name in options.pages or PAGES:
        with tempfile.TemporaryDirectory() as folder:
            PAGES[name].write_text(replayed(name, Path(folder)))


if __name__ == "__main__":
    main()
