"""The contract: what a request, a reply and a model are."""

import re
from collections.abc import Awaitable, Callable
from typing import Any, Literal, TypedDict

from msgspec import Struct

_THINKING = re.compile(r"\s*<(think|thinking)>.*?(?:</\1>\s*|\Z)", re.DOTALL)


class Message(TypedDict):
    role: Literal["system", "user", "assistant"]
    content: str


class Request(Struct, frozen=True, omit_defaults=True):
    """What is asked. Every field but `priority` is part of the journal's key."""

    messages: list[Message]
    temperature: float | None  # None asks for the model's own sampling.
    max_tokens: int
    seed: int | None = None
    # Neither is sent: they tell deliberate repeats of one request apart.
    sample: int = 0
    attempt: int = 0
    # 0 asks for the chosen tokens' logprobs; more adds that many alternatives to each.
    logprobs: int | None = None
    # The reply's first and last characters. A server that we launched writes them for the model,
    # which fills in only the middle. Any other backend ignores them.
    frame: tuple[str, str] | None = None
    # Among calls that wait for a rate limit, the lowest goes first.
    priority: int = 0


class Usage(Struct, frozen=True, gc=False):
    """What some calls cost. `dollars` is None when the price of any of them is unknown."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    dollars: float | None = 0.0
    seconds: float = 0.0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.calls + other.calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            None if self.dollars is None or other.dollars is None else self.dollars + other.dollars,
            self.seconds + other.seconds,
        )


NOTHING = Usage()


class Place(Struct, frozen=True, array_like=True, gc=False):
    """Where a call is in the journal."""

    key: str
    file: str
    offset: int
    size: int


class Token(Struct, frozen=True, array_like=True):
    logprob: float
    top: dict[str, float] = {}


class Reply(Struct, frozen=True, omit_defaults=True):
    """A successful reply. Anything else is an exception from `errors`."""

    text: str
    finish: Literal["stop", "length"] = "stop"
    # Includes earlier attempts that were billed and not used.
    usage: Usage = NOTHING
    reasoning: str = ""
    # The model that the server says it used.
    model: str = ""
    # The body that was really sent, without its messages.
    sent: dict[str, Any] = {}
    tokens: list[Token] = []
    # A cascade's reply names the stage that gave it, and the calls behind it.
    stage: str = ""
    parts: list[Place] = []

    @property
    def answer(self) -> str:
        """The text without its thinking: all that a later turn or a judge may see."""
        if "<" not in self.text:  # Most replies, and far quicker to see than a tag.
            return self.text
        if thinking := _THINKING.match(self.text):
            return self.text[thinking.end() :]
        # Some chat templates open the block in the prompt, so the reply only closes it.
        before, closed, after = self.text.partition("</think>")
        quoted = "<think>" in before or before.count("`") % 2
        return after.lstrip() if closed and not quoted else self.text


Backend = Callable[[Request], Awaitable[Reply]]
