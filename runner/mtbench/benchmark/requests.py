"""What is sent to a model and to a judge."""

from zlib import crc32

from msgspec.structs import replace

from mtbench.benchmark.prompts import NAMES
from mtbench.benchmark.types import Benchmark, Question
from mtbench_backends.calls import Message, Request

# With no example: a small judge would copy its placeholder, or its number.
_RATING_ALONE = (
    "Now give only your rating of the response: one number from 1 to 10, in double square brackets."
)
_WINNER_ALONE = (
    'Now give only your final verdict: "[[A]]" if assistant A is better, '
    '"[[B]]" if assistant B is better, or "[[C]]" for a tie.'
)


def answer_request(
    question: Question, earlier: list[str], *, sample: int = 0, max_tokens: int, system: str = ""
) -> Request:
    """The turn that follows the `earlier` answers. `system` is the model's own system prompt."""
    messages: list[Message] = []
    if system or question.system:
        both = "\n\n".join(filter(None, (system, question.system)))
        messages.append({"role": "system", "content": both})
    for asked, answer in zip(question.turns, earlier, strict=False):
        messages += ({"role": "user", "content": asked}, {"role": "assistant", "content": answer})
    messages.append({"role": "user", "content": question.turns[len(earlier)]})
    return Request(messages, question.temperature, max_tokens, _seed(question, sample), sample)


def prompt_name(question: Question, turn: int, pairwise: bool) -> str:
    referenced = bool(question.references and question.references[turn - 1])
    return NAMES[pairwise, referenced, turn > 1]


def judge_request(
    benchmark: Benchmark,
    question: Question,
    answers: list[str],
    other: list[str] | None = None,
    *,
    sample: int = 0,
    attempt: int = 0,
    max_tokens: int,
) -> Request:
    """Grade the last of `answers`: alone, or as assistant A against `other` as B."""
    turn = len(answers)
    prompt = benchmark.prompts[prompt_name(question, turn, other is not None)]
    texts = {"answer": answers} if other is None else {"answer_a": answers, "answer_b": other}
    texts["question"] = question.turns
    # The templates have room for two turns and grade the second, so they get the last two.
    slots = {}
    for name, values in texts.items():
        if turn == 1:
            slots[name] = values[0]
        else:
            slots[name + "_1"], slots[name + "_2"] = values[turn - 2 : turn]
    if shown := question.references[max(turn - 2, 0) : turn]:
        slots["ref_answer_1"], slots["ref_answer_2"] = shown[0] or "(none)", shown[-1]
    text = prompt.template.format_map(slots)
    if turn > 2:
        text = _earlier_turns(question, answers, other) + "\n\n" + text
    if question.system:
        text = _block("the System Prompt That Was Given", question.system) + "\n\n" + text
    if question.rubric:
        text += "\n\nGrade by this rubric.\n" + _block("the Rubric", question.rubric)
    messages: list[Message] = [{"role": "user", "content": text}]
    if prompt.system:
        messages.insert(0, {"role": "system", "content": prompt.system})
    return Request(messages, 0.0, max_tokens, _seed(question, sample, attempt), sample, attempt)


def ask_again(request: Request, judgment: str, *, pairwise: bool) -> Request:
    """The follow-up to a judgment that gave no clear verdict."""
    follow_up: list[Message] = [
        # Some providers refuse an empty message.
        {"role": "assistant", "content": judgment.strip() or "(no reply)"},
        {"role": "user", "content": _WINNER_ALONE if pairwise else _RATING_ALONE},
    ]
    frame = ("[[", "]]") if pairwise else ("Rating: [[", "]]")
    return replace(request, messages=request.messages + follow_up, frame=frame)


def _earlier_turns(question: Question, answers: list[str], other: list[str] | None) -> str:
    parts = []
    for index in range(len(answers) - 2):
        parts += [f"### User:\n{question.turns[index]}", f"### Assistant A:\n{answers[index]}"]
        if other is not None:
            parts.append(f"### Assistant B:\n{other[index]}")
    return _block("Earlier Turns, Shown Only as Context", "\n\n".join(parts))


def _block(title: str, text: str) -> str:
    return f"[The Start of {title}]\n{text}\n[The End of {title}]"


def _seed(question: Question, sample: int, attempt: int = 0) -> int:
    """Seeds are part of stored keys, so this can never change."""
    return crc32(f"{question.id}/{sample}/{attempt}".encode()) >> 1
