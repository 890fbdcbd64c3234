"""What a user has: questions and prompts of our own, two simulated servers, and the command."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from benchmarks.simulator import Simulator
from tests.forking import SCRIPT, Forked, can_fork

TOPICS = ["writing", "roleplay", "stem", "extraction"]


def write_benchmark(folder, count=8):
    """Nothing here needs MT-Bench's own files."""
    folder.mkdir(exist_ok=True)
    questions = [
        {"question_id": n, "category": TOPICS[n % 4], "turns": [f"Describe {n}.", f"Shorten {n}."]}
        for n in range(1, count + 1)
    ]
    prompts = []
    for kind, sides in (("single", ["answer"]), ("pair", ["answer_a", "answer_b"])):
        for referenced in (False, True):
            for turns in ([""], ["_1", "_2"]):
                name = f"{kind}-math-v1" if referenced else f"{kind}-v{len(sides)}"
                lines = ["Reference: {ref_answer_1}"] * referenced
                for side, letter in zip(sides, "AB", strict=False):
                    lines.append(f"The Start of Assistant {letter}")
                    lines += [f"Q: {{question{turn}}}\nA: {{{side}{turn}}}" for turn in turns]
                task = "Rate it: [[n]]." if kind == "single" else "Say [[A]], [[B]] or [[C]]."
                prompts.append(
                    {
                        "name": name + "-multi-turn" * (len(turns) - 1),
                        "system_prompt": task,
                        "prompt_template": "\n".join(lines),
                    }
                )
    for name, rows in (("questions.jsonl", questions), ("judge_prompts.jsonl", prompts)):
        (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder / "questions.jsonl"


def reply(text, finish="stop", **more):
    message = {"role": "assistant", "content": text, **more}
    usage = {"prompt_tokens": 10, "completion_tokens": 5}
    choices = [{"index": 0, "message": message, "finish_reason": finish}]
    return web.json_response({"choices": choices, "usage": usage})


def is_work(body):
    """Whether a request is an answer or a judgment, rather than a probe or the start check."""
    return any("Describe" in str(message["content"]) for message in body["messages"])


def work(simulator):
    return [seen.body for seen in simulator.requests if is_work(seen.body)]


def failing_work(simulator):
    """An intercept under which probes pass, and every answer or judgment fails for now."""

    async def intercept(request, body):
        response = simulator.error("server_error")
        response.headers["x-should-retry"] = "false"
        return response if is_work(body) else None

    return intercept


def about(body, question):
    return any(f"Describe {question}." in str(message["content"]) for message in body["messages"])


def rows(folder, kind):
    """Every whole row of one kind of file."""
    found = []
    for path in sorted(Path(folder, kind).glob("*.jsonl")):
        found += [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]
    return found


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def models(self):
        return self.json["models"]


@dataclass
class Lab:
    home: Path
    server: Simulator
    judge: Simulator

    def __post_init__(self):
        self.questions = write_benchmark(self.home / "bench")
        self.out = self.home / "out"

    def model(self, name="a"):
        return f"{name}@{self.server.url}"

    @property
    def options(self):
        """For the Python API."""
        judge = f"judge@{self.judge.url}"
        return {"questions": self.questions, "references": "none", "out": self.out, "judge": judge}

    def arguments(self, *more, judge=True):
        judge = judge and not any(str(word).partition("=")[0] == "--judge" for word in more)
        options = self.options | ({} if judge else {"judge": None})
        flags = [f"--{name}={value}" for name, value in options.items() if value]
        return ["run", *flags, "--json", *more]

    def start(self, *arguments, fork=False, **options):
        arguments = list(map(str, arguments))
        if fork and can_fork(**options):
            return Forked(arguments, self.home, **options)
        command, pipe = [sys.executable, "-P", SCRIPT, *arguments], subprocess.PIPE
        return subprocess.Popen(
            command, stdout=pipe, stderr=pipe, text=True, cwd=self.home, **options
        )

    def finish(self, process):
        try:
            out, err = process.communicate(timeout=120)
        finally:
            process.kill()
        assert "Traceback" not in err, err
        return Finished(process.returncode, out, err)

    def command(self, *arguments, **options):
        return self.finish(self.start(*arguments, fork=True, **options))

    def run(self, *more, judge=True, **options):
        return self.command(*self.arguments(*more, judge=judge), **options)

    def report(self, *more):
        return self.command("report", self.out, "--json", *more)

    def forget_requests(self):
        self.server.requests.clear()
        self.judge.requests.clear()

    def calls(self):
        return len(work(self.server)), len(work(self.judge))
