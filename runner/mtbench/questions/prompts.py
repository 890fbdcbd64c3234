"""Judge prompts, in FastChat's format and under its eight names."""

import re
from pathlib import Path
from string import Formatter

from msgspec import Struct, convert

from mtbench.questions import official
from mtbench.questions.files import at_line, json_rows, read_text, short_name
from mtbench.questions.types import Prompt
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
_KINDS = {name: kind for kind, name in NAMES.items()}


class _Row(Struct):
    name: str
    prompt_template: str
    system_prompt: str = ""


def beside(questions: Path) -> Path | None:
    """The prompts in a question file's folder, or one above it as in FastChat's layout."""
    folders = questions.absolute().parents[: 2 if questions.name == "question.jsonl" else 1]
    places = [folder / official.PROMPTS for folder in folders]
    return next((place for place in places if place.is_file()), None)


def read_prompts(path: Path) -> tuple[dict[str, Prompt], str]:
    """Those of the eight prompts that a file holds, and what a report calls them."""
    text = read_text(path)
    prompts: dict[str, Prompt] = {}
    for line, row in json_rows(path, text):
        with at_line(path, line):
            parsed = convert(row, _Row)
            name = parsed.name.strip().lower()
            if name not in _KINDS:
                raise ValueError(f"a prompt's name must be one of {', '.join(_KINDS)}")
            prompt = Prompt(parsed.system_prompt, parsed.prompt_template)
            _verify(prompt, *_KINDS[name])
            if prompts.setdefault(name, prompt) != prompt:
                raise ValueError(f"there is already another prompt named {name}")
    if not prompts:
        raise UsageError(f"{path} holds no prompts")
    is_official = official.identify(text.encode()) == official.PROMPTS
    return prompts, OFFICIAL if is_official else short_name(path)


def _verify(prompt: Prompt, pairwise: bool, referenced: bool, later_turn: bool) -> None:
    answers = ["answer_a", "answer_b"] if pairwise else ["answer"]
    turns = ["_1", "_2"] if later_turn else [""]
    allowed = [name + turn for name in ["question", *answers] for turn in turns]
    allowed += ["ref_answer_1", "ref_answer_2"][: referenced * len(turns)]
    advice = "write {{ and }} for a brace itself"
    try:
        slots = [slot[1:] for slot in Formatter().parse(prompt.template) if slot[1] is not None]
    except ValueError as error:
        raise ValueError(f"the template has an unmatched brace; {advice}") from error
    for name, layout, conversion in slots:
        if name not in allowed or layout or conversion:
            listed = ", ".join(f"{{{slot}}}" for slot in allowed)
            raise ValueError(f"this template can fill {listed}, but not {{{name}}}; {advice}")
    for answer in answers:
        if (answer + turns[-1], "", None) not in slots:
            raise ValueError(f"the template lacks {{{answer}{turns[-1]}}}, the answer to be graded")
    # On such a scale a [[10]] would pass for full marks.
    if re.search(r"\b[01] ?(?:to|-|–) ?100\b(?! words)", prompt.system + prompt.template):
        raise ValueError("this prompt asks for a rating up to 100, but ratings run from 1 to 10")
