"""Commands forked from a process that has already imported mtbench, which saves most of a test.

Each is still a process of its own, with its own folder, environment, output and exit.
"""

import atexit
import gc
import importlib
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

SCRIPT = Path(__file__).with_name("both_outputs.py")
# These are programs of their own, or import large libraries that a command seldom needs.
_NOT_IMPORTED = {"__main__", "wandb_sender", "trainer", "serving"}
_idle_parents = []


def _python_variables(environment):
    return {name: value for name, value in environment.items() if name.startswith("PYTHON")}


_USUAL_VARIABLES = _python_variables(os.environ)


def can_fork(env=None, **other_options):
    """Python reads its own variables as it starts, and only Linux forks safely after imports."""
    usual = _python_variables(env or os.environ) == _USUAL_VARIABLES
    return usual and not other_options and sys.platform == "linux"


class Forked:
    """As much of `subprocess.Popen` as it takes to wait for a command."""

    def __init__(self, arguments, cwd, env=None):
        self.returncode = None
        self._parent = _idle_parents.pop() if _idle_parents else _start_parent()
        self._folder = tempfile.TemporaryDirectory()
        self._outputs = [f"{self._folder.name}/out", f"{self._folder.name}/err"]
        order = [arguments, str(cwd), dict(env or os.environ), self._outputs]
        print(json.dumps(order), file=self._parent.stdin, flush=True)

    def communicate(self, timeout):
        with self._folder:
            if not select.select([self._parent.stdout], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired("mtbench", timeout)
            self.returncode = int(self._parent.stdout.readline())
            _idle_parents.append(self._parent)
            return [Path(output).read_text() for output in self._outputs]

    def kill(self):
        if self.returncode is None:
            os.killpg(self._parent.pid, signal.SIGKILL)
            self._parent.communicate()


def _start_parent():
    command, pipe = [sys.executable, "-P", __file__], subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, process_group=0)


@atexit.register
def _stop_parents():
    while _idle_parents:
        _idle_parents.pop().communicate()


def _fork_for_each_order():
    """In the parent, report each child's status. It returns only in a child, with its order."""
    while line := sys.stdin.readline():
        if not (child := os.fork()):
            return json.loads(line)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    raise SystemExit


def _become_the_command(arguments, cwd, environment, outputs):
    for descriptor, path in enumerate([os.devnull, *outputs]):
        opened = os.open(path, os.O_RDWR | os.O_CREAT)
        os.dup2(opened, descriptor)
        os.close(opened)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[1:] = arguments
    exec(compile(SCRIPT.read_text(), SCRIPT, "exec"), {"__name__": "__main__"})


def _import_mtbench():
    """Tests that start a new interpreter show that each command can import what it needs alone."""
    for package in map(importlib.import_module, ("mtbench", "mtbench_backends")):
        for file in (folder := Path(package.__file__).parent).rglob("*.py"):
            parts = file.relative_to(folder.parent).with_suffix("").parts
            if not _NOT_IMPORTED & {*parts}:
                importlib.import_module(".".join(parts).removesuffix(".__init__"))
    for module in ("aiohttp", "numpy.random", "rich.table", "anyio._backends._asyncio"):
        importlib.import_module(module)
    gc.freeze()


if __name__ == "__main__":
    _import_mtbench()
    _become_the_command(*_fork_for_each_order())
