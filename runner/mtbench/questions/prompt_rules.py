"""What a judge prompt must be: its name, its slots, and a verdict that can be read."""

import re
from functools import lru_cache
from string import Formatter

from msgspec.structs import replace

from mtbench.questions.types import Prompt, VerdictForm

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
FIVE_WAY, PREFERENCE, PASS_FAIL = "five-way", "preference", "pass-fail"
KINDS = {name: kind for kind, name in NAMES.items()}
KINDS |= dict.fromkeys((FIVE_WAY, PREFERENCE), (True, False, False))
KINDS[PASS_FAIL] = (False, False, False)
USUAL_SCALE = (1.0, 10.0)

# What Arena-Hard, AlpacaEval and Prometheus call the slots.
_SLOTS = {"QUESTION": "question", "ANSWER_A": "answer_a", "ANSWER_B": "answer_b"}
_SLOTS |= {"instruction": "question", "output_1": "answer_a", "output_2": "answer_b"}
_SLOTS |= {"response": "answer", "response_A": "answer_a", "response_B": "answer_b"}
_SLOTS |= {"reference_answer": "ref_answer_1"}
_SLOT = re.compile(r"\{\{|\}\}|\{(\w+)\}")
_NUMBER = r"(?<![\w.-])(-?\d{1,6}+)"
_RATING = r"(?:scale|rat(?:e|ing)|score|grade|stars?)\b[^.\n]{0,40}?"
_NO_COUNT = r"(?![.,]?\d| ?(?:word|sentence|paragraph|line))"
# Each finds a scale's two ends.
_RANGES = [
    re.compile(pattern + _NO_COUNT, re.IGNORECASE)
    for pattern in [
        _RATING
        + r"(?<![\w.-])([01]|-\d)(?: \([^()\n]{1,30}\))? ?(?:to|through|-|–) ?\+?(\d{1,6}+)",
        rf"(?:{_RATING}|(?:integer|number)\b[^.\n]{{0,20}}?)between {_NUMBER} and {_NUMBER}",
        r"\b([01]) ?(?:to|-|–) ?(100|\d++(?= stars))\b",
        r"\b(0) or (1)\b",
        r"\b(1) or (0)\b",
        r"\[\[(1)\]\][^.\n]{0,60}?\b(?:otherwise|else),? (0)\b",
    ]
]
# Signs of a scale's top, for a prompt that names no range.
_TOPS = re.compile(
    rf"{_RATING}out of (\d{{1,6}}+)|\b(\d{{1,3}})-point (?:likert )?scale"
    r"|^\W{0,4}score (\d{1,3}):",
    re.IGNORECASE | re.MULTILINE,
)
_PART_OF_A_SCALE = re.compile(r"\d ?(?:to|-|–) ?\d++(?=\)? ?[:=]| (?:if|means?|when)\b)")
_IN_BRACKETS = re.compile(r"\[\[ ?(-?\d{1,6}(?:\.\d{1,6})?) ?\]\]")
_IN_WORDS = {
    "zero": "0",
    "one": "1",
    "three": "3",
    "four": "4",
    "five": "5",
    "seven": "7",
    "ten": "10",
}


def verified(
    name: str,
    system: str,
    template: str,
    scale: tuple[float, float] | None = None,
    verdict: str = "",
) -> Prompt:
    """Raises ValueError for a prompt that would get paid judgments that cannot be used."""
    template = with_slots(template, {other: f"{{{ours}}}" for other, ours in _SLOTS.items()})
    _verify_slots(name, template)
    text, rating = f"{system}\n{template}", name in NAMES.values() and not KINDS[name][0]
    if scale and not rating:
        raise ValueError(f'a {name} prompt gives no rating, so it takes no "scale"')
    if verdict and name in (FIVE_WAY, PREFERENCE):
        raise ValueError(
            f'a {name} prompt has its benchmark\'s own verdicts, and takes no "verdict"'
        )
    if rating:
        _verify_scale(text, scale)
    if not verdict:
        _verify_verdict_form(name, text)
    form = VerdictForm(None if scale == USUAL_SCALE else scale, _with_empty_slot(verdict))
    return Prompt(system, template, None if form == VerdictForm() else form)


def with_slots(template: str, texts: dict[str, str]) -> str:
    """With these slots replaced, and still a template."""
    return _SLOT.sub(lambda slot: texts.get(slot[1] or "", slot[0]), template)


@lru_cache(maxsize=64)
def slots_of(template: str) -> frozenset[str]:
    return frozenset(name for name in _SLOT.findall(template) if name)


def completed(prompts: dict[str, Prompt]) -> dict[str, Prompt]:
    """No official prompt may stand in beside one with a form of its own, so that one does."""
    prompts = dict(prompts)
    for pairwise in (False, True):
        own = {
            name: prompts[name] for k, name in NAMES.items() if k[0] == pairwise and name in prompts
        }
        if len(forms := {prompt.form for prompt in own.values()}) > 1:
            raise ValueError(f'{" and ".join(own)} must state the same "scale" and "verdict"')
        if not any(forms):
            continue
        for later in (False, True):
            plain, referenced = NAMES[pairwise, False, later], NAMES[pairwise, True, later]
            for name, first in (
                (plain, NAMES[pairwise, False, False]),
                (referenced, NAMES[pairwise, True, False]),
            ):
                if later and name not in prompts and first in own:
                    prompts[name] = _for_later_turns(own[first], pairwise)
            if referenced not in prompts and plain in prompts:
                block = f"[A correct answer]\n{{ref_answer_{1 + later}}}\n[End of a correct answer]"
                prompts[referenced] = replace(
                    prompts[plain], template=f"{block}\n\n{prompts[plain].template}"
                )
    return prompts


def _for_later_turns(prompt: Prompt, pairwise: bool) -> Prompt:
    """The turn before becomes a part of the question."""
    sides = (
        {"answer_a": "Assistant A", "answer_b": "Assistant B"}
        if pairwise
        else {"answer": "Assistant"}
    )
    replies = [f"{who}: {{{slot}_1}}" for slot, who in sides.items()]
    question = "\n\n".join(["User: {question_1}", *replies, "User: {question_2}"])
    slots = {slot: f"{{{slot}_2}}" for slot in sides}
    slots |= {"question": question, "ref_answer_1": "{ref_answer_2}"}
    return replace(prompt, template=with_slots(prompt.template, slots))


def _verify_slots(name: str, template: str) -> None:
    pairwise, referenced, later_turn = KINDS[name]
    answers = ["answer_a", "answer_b"] if pairwise else ["answer"]
    turns = ["_1", "_2"] if later_turn else [""]
    allowed = [slot + turn for slot in ["question", *answers] for turn in turns]
    allowed += ["ref_answer_1", "ref_answer_2"][: referenced * len(turns)]
    allowed += ["criterion"] * (name == PASS_FAIL) + ["rubric"]
    advice = "write {{ and }} for literal braces"
    try:
        slots = [slot[1:] for slot in Formatter().parse(template) if slot[1] is not None]
    except ValueError as error:
        raise ValueError(f"the template has an unmatched brace; {advice}") from error
    for slot, layout, conversion in slots:
        if slot not in allowed or layout or conversion:
            if slot == "ref_answer_1" and name in NAMES.values() and not referenced:
                advice = (
                    "a prompt that uses a reference answer must be named "
                    f"{NAMES[pairwise, True, later_turn]}"
                )
            listed = ", ".join(f"{{{each}}}" for each in allowed)
            raise ValueError(f"this template can fill {listed}, but not {{{slot}}}; {advice}")
    for answer in answers:
        if (answer + turns[-1], "", None) not in slots:
            raise ValueError(f"the template lacks {{{answer}{turns[-1]}}}, the answer to be graded")
    if name == PASS_FAIL and ("criterion", "", None) not in slots:
        raise ValueError("the template lacks {criterion}, which the judge is to decide")


def _verify_scale(text: str, stated: tuple[float, float] | None) -> None:
    """On a wrong scale a [[5]] would pass for half marks, and every [[0]] would be left out."""
    low, high = stated or USUAL_SCALE
    if not -1e6 <= low < high <= 1e6:
        raise ValueError('"scale" must be the lowest rating and then the highest, as in [1, 5]')
    text = re.sub(r"\w+", lambda word: _IN_WORDS.get(word[0].lower(), word[0]), text)
    whole = _PART_OF_A_SCALE.sub("", text) if stated else text  # A rubric may name its parts.
    asked = [tuple(sorted(map(float, ends))) for each in _RANGES for ends in each.findall(whole)]
    others = [] if (low, high) in asked else asked
    if not stated:  # FastChat's forks leave "1 to 10" in a prompt that they change to 100.
        others += [ends for ends in asked if ends[1] == 100]
    named = {float(number) for number in _IN_BRACKETS.findall(text)}
    if not others and not all(low <= number <= high for number in named):
        ends = [*named, *[low, high] * ((low, high) in asked or len(named) < 2)]
        others = [(min(ends), max(ends))]
    if not (others or asked or stated or re.search(r"\b10\b", text)):
        tops = [float("".join(found)) for found in _TOPS.findall(text)] + [*named] * (
            len(named) > 2
        )
        others = [(1, max(tops))] if tops and max(tops) > 1 else []
    if others:
        a, b = others[0]
        raise ValueError(
            f"this prompt asks for a rating from {a:g} to {b:g}, but ratings run from {low:g} to "
            f'{high:g}; state its scale in this row, as "scale": [{a:g}, {b:g}]'
        )


def _verify_verdict_form(name: str, text: str) -> None:
    advice = '; or state in this row how it is written, as "verdict": "[RESULT] {verdict}"'
    if name == FIVE_WAY:
        form, patterns = "[[A>B]] or [[B>A]]", [r"\[(A>>?B|B<<?A)\]", r"\[(B>>?A|A<<?B)\]"]
    elif name == PREFERENCE:
        form, patterns = "the letter m or M", [r"(?<![\w'’])m\b", r"(?<![\w'’])M\b"]
    elif name == PASS_FAIL:
        form, patterns, advice = "YES or NO", [r"(?i)\byes\b", r"(?i)\bno\b"], ""
    elif KINDS[name][0]:
        form, patterns = "[[A]] or [[B]]", [r"(?i)\[\[A\]\]", r"(?i)\[\[B\]\]"]
    else:
        form, patterns = "Rating: [[5]]", [r"(?i)\[\[(?![ABC]\]|[AB][<>=])|\brating\**:"]
    if not all(re.search(pattern, text) for pattern in patterns):
        advice *= name in NAMES.values()
        raise ValueError(
            "this prompt must ask for a verdict in a format that mtbench can parse, as in "
            f"{form}{advice}"
        )


def _with_empty_slot(verdict: str) -> str:
    """The slot's name makes no difference, and brackets are the usual way."""
    before, *after = re.split(r"\{\w*\}", verdict.strip())
    if verdict and (len(after) != 1 or (after[0] and not before) or len(verdict) > 200):
        raise ValueError(
            '"verdict" must be a few words followed by one placeholder, as in "[RESULT]'
            ' {verdict}", or "{verdict}" if the reply is only the verdict'
        )
    return "" if [before, *after] == ["[[", "]]"] else "{}".join([before, *after])
