"""What is sent to a model."""

from zlib import crc32

from mtbench.questions.types import Question
from mtbench_backends.calls import Message, Request


def answer_request(
    question: Question, earlier: list[str], *, sample: int = 0, max_tokens: int, system: str = ""
) -> Request:
    """The turn that follows the `earlier` answers. `system` is the model's own system prompt."""
    messages: list[Message] = []
    if both := system_prompt(question, system):
        messages.append({"role": "system", "content": both})
    messages += question.history
    for asked, answer in zip(question.turns, earlier, strict=False):
        messages += ({"role": "user", "content": asked}, {"role": "assistant", "content": answer})
    messages.append({"role": "user", "content": question.turns[len(earlier)]})
    if question.speaker:
        messages[-1]["name"] = question.speaker
    messages += question.tool_steps
    seed = seed_of(question, sample)
    return Request(messages, question.temperature, max_tokens, seed, sample, tools=question.tools)


def system_prompt(question: Question, own: str) -> str:
    """The model's own system prompt, followed by the question's."""
    return "\n\n".join(filter(None, (own, question.system)))


def seed_of(question: Question, sample: int, attempt: int = 0) -> int:
    """Seeds are part of stored keys, so this can never change."""
    return crc32(f"{question.seed_id or question.id}/{sample}/{attempt}".encode()) >> 1
