"""Filling in the benchmarks' judge prompts."""

import re

from msgspec.structs import replace

from mtbench.grading.mode import JudgePrompt, TurnToGrade
from mtbench.questions.prompt_rules import NAMES, slots_of
from mtbench.questions.transcript import ABOUT_CALLS, Part, parts_after, parts_before
from mtbench.questions.types import Benchmark, Prompt, Question
from mtbench_backends.calls import Message

# How the prompts mark their parts, up to the part's name.
_MARKER = re.compile(
    r"(?:\[|<\|) ?The (Start|End) of "
    r"(?=Assistant|Reference|the Rubric|a Correct Answer|the System Prompt|Earlier Turns)",
    re.IGNORECASE,
)
# The prompt of a question with a history or tools has more parts, and any text may be a stranger's.
# This finds the first sign of any marker, also of those before a question and in AlpacaEval's JSON.
_MARKER_IN_A_LOG = re.compile(
    r"(?:\[|<\|)(?=\s{0,9}(?:The\s+(?:Start|End)\s+of"
    r"|(?:Instruction|System|(?:User )?Question|User Prompt)(?:\]|\|>)))"
    r'|"(?=model_identifier")',
    re.IGNORECASE,
)


def prompt_name(question: Question, turn: int, pairwise: bool) -> str:
    referenced = bool(question.references and question.references[turn - 1])
    return NAMES[pairwise, referenced, turn > 1]


def mt_bench_messages(
    benchmark: Benchmark, question: Question, answers: list[str], other: list[str] | None = None
) -> list[Message]:
    """Grade the last of `answers`: alone, or as assistant A against `other` as B."""
    answers, other = _escaped(question, answers), other and _escaped(question, other)
    question = _with_context(question)
    turn = len(answers)
    prompt = benchmark.prompts[prompt_name(question, turn, other is not None)]
    texts = {"answer": answers} if other is None else {"answer_a": answers, "answer_b": other}
    texts["question"] = question.turns
    # The templates have slots for two turns and grade the second, so they get the last two.
    slots = {}
    for name, values in texts.items():
        if turn == 1:
            slots[name] = values[0]
        else:
            slots[name + "_1"], slots[name + "_2"] = values[turn - 2 : turn]
    if references := question.references[max(turn - 2, 0) : turn]:
        slots["ref_answer_1"], slots["ref_answer_2"] = references[0] or "(none)", references[-1]
    text = prompt.template.format_map(slots | {"rubric": question.rubric})
    if turn > 2:
        text = _earlier_turns(question, answers, other) + "\n\n" + text
    return _messages(prompt, question, text, rubric_last=True)


def one_turn_game(turn: TurnToGrade, name: str, swapped: bool) -> JudgePrompt:
    """By Arena-Hard's or AlpacaEval's prompt."""
    question, prompt = _with_context(turn.question), turn.benchmark.prompts[name]
    first, second = (turn.opponent, turn.answers) if swapped else (turn.answers, turn.opponent)
    a, b = _escaped(question, [first[0], second[0]])
    slots = {"question": question.turns[0], "answer_a": a, "answer_b": b}
    return JudgePrompt(filled(prompt, slots, question, 1, show_system=True), swapped)


def filled(
    prompt: Prompt, slots: dict[str, str], question: Question, turn: int, show_system: bool = False
) -> list[Message]:
    """For a prompt with no slot for a reference. It must end where the verdict begins."""
    text = prompt.template.format_map(slots | {"rubric": question.rubric})
    if question.references and question.references[turn - 1]:
        text = _block("a Correct Answer", question.references[turn - 1]) + "\n\n" + text
    shown = question if show_system else replace(question, system="")
    return _messages(prompt, shown, text, rubric_last=False)


def without_markers(text: str) -> str:
    return _MARKER_IN_A_LOG.sub("(", text)


def _with_context(question: Question) -> Question:
    """Its whole conversation as its one turn, since every template has a slot for that."""
    if not question.context:
        return question
    system, asked, *references = _escaped(
        question, [question.system, question.turns[0], *question.references]
    )

    def blocks(parts: list[Part]) -> list[str]:
        return [_block(f"Context: {title}", *_escaped(question, [text])) for title, text in parts]

    whole = [
        "The reply continues this conversation. All before it is context, and is not to be judged.",
        *blocks(parts_before(question)),
        _block("the User's Last Message", asked),
        *blocks(parts_after(question)),
        *([ABOUT_CALLS] if question.tools else []),
    ]
    return replace(question, system=system, turns=["\n\n".join(whole)], references=references)


def _escaped(question: Question, answers: list[str]) -> list[str]:
    """An answer must not be able to end its own part of the prompt, or to begin another."""
    if question.context:
        return [without_markers(each) for each in answers]
    return [
        _MARKER.sub(lambda found: f"(the {found[1].lower()} of ", each)
        if "[" in each or "<|" in each  # Far quicker than the search, and false of most answers.
        else each
        for each in answers
    ]


def _messages(prompt: Prompt, question: Question, text: str, rubric_last: bool) -> list[Message]:
    if question.system:
        text = _block("the System Prompt That Was Given", question.system) + "\n\n" + text
    if question.rubric and "rubric" not in slots_of(prompt.template):
        rubric = "Grade by this rubric.\n" + _block("the Rubric", question.rubric)
        text = f"{text}\n\n{rubric}" if rubric_last else f"{rubric}\n\n{text}"
    messages: list[Message] = [{"role": "user", "content": text}]
    if prompt.system:
        messages.insert(0, {"role": "system", "content": prompt.system})
    return messages


def _earlier_turns(question: Question, answers: list[str], other: list[str] | None) -> str:
    parts = []
    for index in range(len(answers) - 2):
        parts += [f"### User:\n{question.turns[index]}", f"### Assistant A:\n{answers[index]}"]
        if other is not None:
            parts.append(f"### Assistant B:\n{other[index]}")
    return _block("Earlier Turns, Shown Only as Context", "\n\n".join(parts))


def _block(title: str, text: str) -> str:
    return f"[The Start of {title}]\n{text}\n[The End of {title}]"
