"""The command's arguments. Those of `run` are made from its settings, so each is described once."""

import argparse
import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, NoReturn, get_args

from msgspec import Meta

from mtbench.settings import GateSettings, RunSettings, options_of
from mtbench.version import VERSION
from mtbench_backends.errors import Status

_MODELS = """a model is written as:
  NAME@URL                a running OpenAI-compatible server
  openai:NAME             a provider (also anthropic, azure, gemini, openrouter, deepseek)
  a folder or a hub id    a checkpoint, LoRA adapter or training run, which mtbench serves
  FILE.jsonl              another tool's answers, to be judged only
  logged                  the replies in the chat log that --questions names
  LABEL=MODEL#REV         with its name in results, and a stated revision"""
_RUN_STATUSES = (
    "exit status: 0 done, 2 bad usage, API key or file, 3 work remains (run it again),\n  4 some "
    "items cannot be scored"
)
_GATE_STATUSES = (
    "exit status: 0 passed, 1 the candidate is worse, 2 the models cannot be compared,\n  3 no "
    "decision yet (run it again)"
)

# The first flag of each section of `run --help`.
_SECTIONS = {
    "judge": "the run",
    "questions": "questions",
    "max_tokens": "answers and judgments",
    "baseline": "comparing models",
    "engine": "serving checkpoints",
    "watch": "following a trainer",
    "max_cost": "cost",
    "key_env": "servers and providers",
    "detect": "the decision",
    "dry_run": "output",
}
_JSON = "Print one JSON document on standard output."


@dataclass(frozen=True, kw_only=True)
class _Output:
    dry_run: Annotated[
        bool,
        Meta(description="Estimate the remaining calls and their cost, without spending anything."),
    ] = False
    json: Annotated[bool, Meta(description=_JSON)] = False


@dataclass(frozen=True, kw_only=True)
class RunCommand(_Output, RunSettings):
    pass


@dataclass(frozen=True, kw_only=True)
class GateCommand(_Output, GateSettings):
    pass


SETTINGS: dict[str, type[RunCommand | GateCommand]] = {"run": RunCommand, "gate": GateCommand}


class _Once(argparse.Action):
    """For options that name a model or an input, where the last must not silently win."""

    def __call__(
        self, parser: argparse.ArgumentParser, given: Any, value: Any, flag: str | None = None
    ) -> None:
        if getattr(given, self.dest, value) != value:
            parser.error(f"{flag} is given twice, and this command takes only one")
        setattr(given, self.dest, value)


class BadArguments(Exception):
    def __init__(self, prog: str, message: str) -> None:
        super().__init__(message)
        self.prog = prog


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An option that was not given is left out, so the config file and the API have the say.
        super().__init__(argument_default=argparse.SUPPRESS, allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise BadArguments(self.prog, message)


def _split_command(arguments: list[str]) -> tuple[str, argparse.ArgumentParser, list[str]]:
    """The command's name, its parser, and the arguments for that."""
    parser, commands = parsers()
    known, rest = parser.parse_known_args(arguments)
    if known.command is None:
        parser.print_help()
        parser.exit(Status.WRONG_USAGE)
    return known.command, commands[known.command], _joined(rest)


def parse(arguments: list[str]) -> tuple[str, dict[str, Any]]:
    command, parser, rest = _split_command(arguments)
    return command, vars(parser.parse_intermixed_args(rest))


def parse_leniently(arguments: list[str]) -> tuple[type[RunSettings], dict[str, Any]] | None:
    """As much as can be made out of a `run` or `gate` that `parse` has refused."""
    with suppress(BadArguments, argparse.ArgumentError):
        command, _, rest = _split_command(arguments)
        if kind := SETTINGS.get(command):
            lenient = _Parser(add_help=False)
            for name, form, _, _ in options_of(kind):
                shape: dict[str, Any] = {"action": "store_true"} if form is bool else {"nargs": "?"}
                lenient.add_argument(f"--{name.replace('_', '-')}", **shape)
            known, rest = lenient.parse_known_args(rest)
            models = [word for word in rest if not word.startswith("-")]
            if issubclass(kind, GateSettings):  # Any further word is a misspelt option's value.
                models = models[:2]
            given = vars(known) | {"models": models}
            return kind, {name: value for name, value in given.items() if value}
    return None


def parsers() -> tuple[argparse.ArgumentParser, dict[str, _Parser]]:
    top = _Parser(
        prog="mtbench", description="Run MT-Bench, Arena-Hard, AlpacaEval and MultiChallenge."
    )
    top.add_argument("--version", action="version", version=f"mtbench {VERSION}")
    listing = top.add_subparsers(dest="command", metavar="COMMAND")
    top.set_defaults(command=None)
    commands: dict[str, _Parser] = {}

    def command(name: str, summary: str, **more: Any) -> argparse.ArgumentParser:
        # Subparsers cannot take options between their positionals, so they only list the names.
        listing.add_parser(name, help=summary, add_help=False)
        commands[name] = _Parser(prog=f"mtbench {name}", description=summary, **more)
        if name not in ("run", "gate"):
            commands[name].add_argument("--json", action="store_true", help=_JSON)
        return commands[name]

    def reading(name: str, summary: str, *, only: bool = True) -> argparse.ArgumentParser:
        parser = command(name, summary)
        parser.add_argument("folder", metavar="DIR", help="The run folder.")
        parser.add_argument(
            "--judge", action=_Once, help="The judge to use, if the folder has several."
        )
        parser.add_argument(
            "--benchmark",
            action=_Once,
            metavar="NAME",
            help="The benchmark to use, if the folder has several.",
        )
        if only:
            parser.add_argument(
                "--only",
                action="append",
                metavar="GLOB",
                help="Include only the labels that match this glob.",
            )
        return parser

    run = command(
        "run",
        "Generate answers and judge them. With no MODEL, judge the answers in the run folder.",
        usage="mtbench run [MODEL ...] [--judge MODEL] [--out DIR] [options]",
        epilog=f"{_MODELS}\n\n{_RUN_STATUSES}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    run.add_argument("models", nargs="*", metavar="MODEL", help="The models to evaluate.")
    _add_settings(run, RunCommand)

    gate = command(
        "gate",
        "Generate answers, judge them and decide: is CANDIDATE worse than BASELINE? Exits 1 if so.",
        usage="mtbench gate BASELINE CANDIDATE [--judge MODEL] [--out DIR] [options]",
        epilog=f"{_MODELS}\n\n{_GATE_STATUSES}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    gate.add_argument(
        "models", nargs="*", metavar="MODEL", help="The baseline, then the candidate."
    )
    _add_settings(gate, GateCommand)
    for name in GateCommand.NOT_TAKEN:  # So that the refusal can say why.
        gate.add_argument(f"--{name.replace('_', '-')}", nargs="?", help=argparse.SUPPRESS)

    add = reading(
        "report", "Show the results of a finished or unfinished run, without calling any model."
    ).add_argument
    add("--html", metavar="FILE", help="Write the report as one HTML page that opens offline.")
    add("--markdown", metavar="FILE", help="Write the report as Markdown.")
    add("--history", metavar="LABEL", help="List one label's past results and gate runs.")
    add("--csv", metavar="FILE", help="Write a CSV with one row for each model.")
    add(
        "--items-csv",
        metavar="FILE",
        help="Write a CSV with one row for each item (question, turn and sample).",
    )
    add(
        "--text",
        action="store_true",
        help="Add the questions, answers and judge's reasons to --items-csv.",
    )
    add("--tensorboard", metavar="DIR", help="Write scores by step for TensorBoard.")
    add("--wandb", metavar="PROJECT", help="Send scores by step to Weights & Biases.")
    add("--gpu-hour-price", type=float, metavar="X", help="The price of one GPU hour in dollars.")

    add = reading(
        "compare", "Compare two stored results: is B worse than A? Exits 1 if so.", only=False
    ).add_argument
    add(
        "a",
        metavar="A",
        help="The baseline: LABEL, LABEL~1 (its previous result) or DIR:LABEL (in another run "
        "folder).",
    )
    add("b", metavar="B", help="The result to test, written in the same way.")
    add(
        "--tolerance",
        type=float,
        metavar="X",
        help="The largest acceptable drop, in points of score or as a fraction for rates. "
        "Default: 0.",
    )
    add(
        "--allow-missing",
        type=int,
        metavar="N",
        help="How many answers or verdicts may be missing. Default: 0.",
    )
    add("--held-out", action="store_true", help="Compare on the held-out questions.")
    add("--markdown", metavar="FILE", help="Write the comparison as Markdown.")
    add("--junit", metavar="FILE", help="Write the comparison as JUnit XML.")

    add = reading("show", "Show one question's answers and verdicts.", only=False).add_argument
    add("question", metavar="QUESTION", help="The question's id.")
    add("labels", nargs="*", metavar="LABEL", help="One model, or two side by side.")
    add("--full", action="store_true", help="Add the judge's prompts, and each call's details.")

    add = reading("agreement", "Measure a judge against human votes or another judge.").add_argument
    add("votes", metavar="VOTES", help="A file of votes, or a second judge in DIR.")

    add = reading(
        "sheet", "Write a CSV for human voting, with the models' names hidden."
    ).add_argument
    add("--to", required=True, metavar="FILE", help="The CSV to write.")
    add(
        "--ratings",
        action="store_true",
        help="Ask for ratings on the judge's scale, instead of a choice between two answers.",
    )
    add("--limit", type=int, metavar="N", help="The maximum number of rows.")

    add = command(
        "import", "Import FastChat's, Arena-Hard's or AlpacaEval's files into a run folder."
    ).add_argument
    add("files", nargs="+", metavar="FILE", help="Answers, judgments, or a folder of them.")
    add("--out", required=True, metavar="DIR", help="The run folder.")
    add(
        "--reparse",
        action="store_true",
        help="Parse each verdict from the judge's text, instead of using the files' scores.",
    )
    add("--judge", action=_Once, help="A label for the judge that made these judgments.")
    add(
        "--baseline",
        action=_Once,
        metavar="NAME",
        help="The opponent, for pairwise judgments that do not name one.",
    )
    add(
        "--questions",
        action=_Once,
        metavar="FILE",
        help="The files' questions, if they are not the official ones.",
    )
    add(
        "--benchmark", action=_Once, metavar="NAME", help="The files' benchmark. Default: mt-bench."
    )
    add("--data-dir", metavar="DIR", help="Where the benchmark's files are kept.")

    add = reading(
        "export", "Export results in the format of the benchmark's own tool."
    ).add_argument
    add("--to", metavar="DIR", help="The folder to write. Default: a folder inside the run folder.")

    add = command("fetch", "Download the benchmark's files ahead of a run.").add_argument
    add(
        "--benchmark",
        action="append",
        metavar="NAME",
        help="The benchmark to download. Default: mt-bench.",
    )
    add("--data-dir", metavar="DIR", help="Where to keep them. Default: the user's cache folder.")
    return top, commands


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise argparse.ArgumentTypeError(
            "this is not valid JSON, or is nested too deeply"
        ) from None


_TEMPLATES = ("chat_template", "judge_chat_template")
_METAVARS = {
    "MODEL": ("judge", "baseline"),
    "DIR": ("out", "data_dir"),
    "FILE": ("config", "questions", "judge_prompts", "markdown", "junit", *_TEMPLATES),
    "SHARE": ("detect", "win_rate_tolerance"),
    "NAME": ("mode",),
    "GLOB": ("only",),
    "VARIABLE": ("key_env", "judge_key_env"),
    "SECONDS": ("timeout", "wait", "watch_idle"),
    "DOLLARS": ("max_cost", "gpu_hour_price"),
}
_SHAPES: dict[str, dict[str, Any]] = {
    "only": {"action": "append"},
    "judge": {"action": "append"},
    "benchmark": {"action": "append", "metavar": "NAME"},
    "engine": {"choices": ["vllm", "transformers"], "metavar": None},
    "baseline": {"action": _Once},
    "questions": {"action": _Once},
    "config": {"action": _Once},
    # Where the config file cancels, this lets a command's last line go on with the work.
    "cancel_batches": {"action": argparse.BooleanOptionalAction},
    "judge_extra": {"type": _json, "metavar": "JSON"},
    "judge_headers": {"type": _json, "metavar": "JSON"},
    "judge_price": {"nargs": 2, "metavar": ("IN", "OUT")},
}


def _add_settings(parser: argparse.ArgumentParser, settings: type[RunSettings]) -> None:
    """Values stay text here. They are converted and checked with the config file's."""
    metavars = {name: metavar for metavar, names in _METAVARS.items() for name in names}
    groups = {first: parser.add_argument_group(title) for first, title in _SECTIONS.items()}
    group = groups["judge"]
    for name, kind, default, text in options_of(settings):
        group = groups.get(name, group)
        shape: dict[str, Any] = {"action": "store_true"}
        if kind is not bool:
            shape = {"metavar": metavars.get(name, "N" if _counts(kind) else "TEXT")}
        text += f" Default: {default}." if default else ""
        flag = f"--{name.replace('_', '-')}"
        group.add_argument(flag, help=text.replace("%", "%%"), **shape | _SHAPES.get(name, {}))


def _counts(kind: Any) -> bool:
    return kind is int or any(_counts(part) for part in get_args(kind))


def _joined(arguments: list[str]) -> list[str]:
    """argparse would take the value of `--vllm-args --enforce-eager` for an option of ours."""
    rest, flags = iter(arguments), ("--vllm-args", "--judge-vllm-args")
    return [f"{word}={next(rest, '')}" if word in flags else word for word in rest]
