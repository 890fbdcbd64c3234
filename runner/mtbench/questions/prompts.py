"""Judge prompts: FastChat's file of named rows, and Arena-Hard's and AlpacaEval's own files."""

import json
import re
from collections.abc import Collection
from hashlib import sha256
from pathlib import Path
from string import Formatter

from msgspec import Struct, convert

from mtbench.questions.benchmarks import (
    ALPACA_PROMPT,
    ARENA_PROMPT_SHA256,
    ARENA_SYSTEM,
    ARENA_TEMPLATE,
    MT_BENCH_PROMPTS,
    Fetch,
    identify,
)
from mtbench.questions.files import at_line, json_rows, read_text, short_name
from mtbench.questions.types import Prompt, Question
from mtbench_backends.errors import UsageError

OFFICIAL = "official"
# By whether it is pairwise, has a reference, and grades a later turn.
NAMES = {
    (False, False, False): "single-v1",
    (False, False, True): "single-v1-multi-turn",
    (False, True, False): "single-math-v1",
    (False, True, True): "single-math-v1-multi-turn",
    (True, False, False): "pair-v2",
    (True, False, True): "pair-v2-multi-turn",
    (True, True, False): "pair-math-v1",
    (True, True, True): "pair-math-v1-multi-turn",
}
FIVE_WAY = "five-way"
PREFERENCE = "preference"
KINDS = {name: kind for kind, name in NAMES.items()}
KINDS |= dict.fromkeys((FIVE_WAY, PREFERENCE), (True, False, False))

# What the other tools call the slots.
_SLOTS = {"QUESTION": "question", "ANSWER_A": "answer_a", "ANSWER_B": "answer_b"}
_SLOTS |= {"instruction": "question", "output_1": "answer_a", "output_2": "answer_b"}
_CHATML = re.compile(r"<\|im_start\|>([^\n]*+)\n(.*?)(?:<\|im_end\|>|\Z)", re.DOTALL)
_SCALE = re.compile(
    r"(?:scale|rat(?:e|ing)|score)\b[^.\n]{0,40}?\b[01] ?(?:to|-|–) ?(\d++)(?! (?:word|sentence))",
    re.IGNORECASE,
)


class _Row(Struct):
    name: str
    prompt_template: str
    system_prompt: str = ""


def find_beside(questions: Path) -> Path | None:
    """The prompts in a question file's folder, or one above it as in FastChat's layout."""
    folders = questions.absolute().parents[: 2 if questions.name == "question.jsonl" else 1]
    places = [folder / MT_BENCH_PROMPTS.name for folder in folders]
    return next((place for place in places if place.is_file()), None)


def read_prompts(
    path: Path, wanted: Collection[str], *, named: bool = False
) -> tuple[dict[str, Prompt], str]:
    """Those of the `wanted` prompts that a file holds, and what a report calls them.

    A file that the user `named` must serve. One that was only found may be for another tool.
    """
    text = read_text(path)
    prompts: dict[str, Prompt] = {}
    unknown: dict[int, str] = {}
    rows = [(1, None)] if text.lstrip().startswith("<|im_start|>") else json_rows(path, text)
    for line, row in rows:
        with at_line(path, line):
            name = PREFERENCE if row is None else str(row.get("name")).strip().lower()
            if name not in KINDS:
                unknown[line] = name
            elif name in wanted:
                parsed = _from_chatml(text) if row is None else convert(row, _Row)
                prompt = _verified(name, parsed.system_prompt, parsed.prompt_template)
                if prompts.setdefault(name, prompt) != prompt:
                    raise ValueError(f"there is already another prompt named {name}")
    # Forks add prompts of their own. But if a wanted one is missing, an unknown name may be a typo.
    if named and unknown and not any(prompts.keys() >= each for each in _whole_sets(wanted)):
        raise UsageError(
            f"{path}:{min(unknown)}: a prompt's name must be one of {', '.join(KINDS)}"
        )
    if named and not prompts:
        raise UsageError(f"{path} holds no prompt for this mode, which takes {', '.join(wanted)}")
    is_official = {MT_BENCH_PROMPTS, ALPACA_PROMPT}.intersection(identify(text.encode()))
    return prompts, OFFICIAL if is_official else short_name(path)


def official_prompts(
    wanted: Collection[str], questions: list[Question], fetch: Fetch
) -> dict[str, Prompt]:
    if FIVE_WAY in wanted:
        creative = all(question.category == "creative_writing" for question in questions)
        return {FIVE_WAY: _arena_prompt(fetch, creative)}
    file = ALPACA_PROMPT if PREFERENCE in wanted else MT_BENCH_PROMPTS
    return read_prompts(fetch(file), wanted)[0]


def _whole_sets(wanted: Collection[str]) -> list[set[str]]:
    """The wanted prompts for ratings, and those for games."""
    sets = [{name for name in wanted if KINDS[name][0] == game} for game in (False, True)]
    return [names for names in sets if names]


def _arena_prompt(fetch: Fetch, creative: bool) -> Prompt:
    """For creative writing the judge writes no answer of its own, so that has its own prompt."""
    system = _string_in(fetch(ARENA_SYSTEM), "creative" if creative else "system")
    return _verified(FIVE_WAY, system, _string_in(fetch(ARENA_TEMPLATE), "template"))


def _string_in(path: Path, name: str) -> str:
    """One of Arena-Hard's prompts, from its YAML or from a Python file, which is never run."""
    import ast

    source = read_text(path)
    if in_yaml := re.search(r'^prompt_template: (".*")$', source, re.MULTILINE):
        values = [json.loads(in_yaml[1])]
    else:
        values = [n.value for n in ast.walk(ast.parse(source)) if isinstance(n, ast.Constant)]
    by_hash = {sha256(text.encode()).hexdigest(): text for text in values if isinstance(text, str)}
    return by_hash[ARENA_PROMPT_SHA256[name]]


def _from_chatml(text: str) -> _Row:
    """AlpacaEval's form, in which a brace stands for itself unless it is around a slot."""
    messages = [(role.strip(), content.strip()) for role, content in _CHATML.findall(text)]
    if [role for role, _ in messages] not in (["user"], ["system", "user"]):
        raise ValueError("a prompt is one user message, after at most one system message")
    parts = dict(messages)
    escaped = parts["user"].replace("{", "{{").replace("}", "}}")
    return _Row(PREFERENCE, re.sub(r"\{(\{\w+\})\}", r"\1", escaped), parts.get("system", ""))


def _verified(name: str, system: str, template: str) -> Prompt:
    if name in (FIVE_WAY, PREFERENCE):
        for other_name, our_name in _SLOTS.items():
            template = template.replace(f"{{{other_name}}}", f"{{{our_name}}}")
    _verify_slots(template, *KINDS[name])
    _verify_verdict_form(name, system + "\n" + template)
    return Prompt(system, template)


def _verify_slots(template: str, pairwise: bool, referenced: bool, later_turn: bool) -> None:
    answers = ["answer_a", "answer_b"] if pairwise else ["answer"]
    turns = ["_1", "_2"] if later_turn else [""]
    allowed = [name + turn for name in ["question", *answers] for turn in turns]
    allowed += ["ref_answer_1", "ref_answer_2"][: referenced * len(turns)]
    advice = "write {{ and }} for a brace itself"
    try:
        slots = [slot[1:] for slot in Formatter().parse(template) if slot[1] is not None]
    except ValueError as error:
        raise ValueError(f"the template has an unmatched brace; {advice}") from error
    for name, layout, conversion in slots:
        if name not in allowed or layout or conversion:
            listed = ", ".join(f"{{{slot}}}" for slot in allowed)
            raise ValueError(f"this template can fill {listed}, but not {{{name}}}; {advice}")
    for answer in answers:
        if (answer + turns[-1], "", None) not in slots:
            raise ValueError(f"the template lacks {{{answer}{turns[-1]}}}, the answer to be graded")


def _verify_verdict_form(name: str, text: str) -> None:
    """A prompt that asks for another form would get paid judgments that cannot be parsed."""
    if name == FIVE_WAY:
        form, patterns = "[[A>B]] or [[B>A]]", [r"\[(A>>?B|B<<?A)\]", r"\[(B>>?A|A<<?B)\]"]
    elif name == PREFERENCE:
        form, patterns = "the letter m or M", [r"(?<![\w'’])m\b", r"(?<![\w'’])M\b"]
    elif KINDS[name][0]:
        form, patterns = "[[A]] or [[B]]", [r"(?i)\[\[A\]\]", r"(?i)\[\[B\]\]"]
    else:
        # On another scale a [[10]] would pass for full marks, and a [[5]] for half.
        tops = set(_SCALE.findall(text))
        tops = set() if "10" in tops else tops
        tops.update(re.findall(r"\b[01] ?(?:to|-|–) ?(100)\b(?! words)", text))
        if tops:
            raise ValueError(
                f"this prompt asks for a rating up to {min(tops)}, but ratings run from 1 to 10"
            )
        form, patterns = "Rating: [[5]]", [r"(?i)\[\[(?![ABC]\]|[AB][<>=])|\brating\**:"]
    if not all(re.search(pattern, text) for pattern in patterns):
        raise ValueError(f"this prompt must ask for a verdict that can be read, as in {form}")
