"""The contract: what a request and a reply are."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from msgspec import DecodeError, Meta, Struct, json
from msgspec.structs import replace

from mtbench_backends import markers

# The numbers of stored rows. A row with a wilder one is damaged, and is skipped as unreadable.
Whole = Annotated[int, Meta(ge=0, le=10**15)]
Amount = Annotated[float, Meta(ge=-1e15, le=1e15)]
Moment = Annotated[float, Meta(ge=0, le=1e11)]  # Seconds since 1970.


class FunctionCall(TypedDict):
    name: str
    arguments: str  # JSON, if the model wrote it well.


class ToolCall(TypedDict):
    id: str
    type: Literal["function"]
    function: FunctionCall


class Message(TypedDict):
    """As in OpenAI's chat API."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str  # Empty where an assistant only calls tools.
    tool_calls: NotRequired[list[ToolCall]]
    tool_call_id: NotRequired[str]  # Of the call that a tool's message answers.
    name: NotRequired[str]


def with_calls(text: str, calls: list[FunctionCall]) -> str:
    """As judges and people read them. Equal calls give equal text, however they were written."""
    if not calls:
        return text
    blocks = "\n".join(f"<tool_call>\n{_canonical(call)}\n</tool_call>" for call in calls)
    return f"{text.strip()}\n\n{blocks}".lstrip()


def text_of(message: Message) -> str:
    return with_calls(message["content"], [c["function"] for c in message.get("tool_calls", ())])


def _canonical(call: FunctionCall) -> str:
    try:
        arguments = one_line(_decode_arguments(call["arguments"] or "{}"), order="sorted")
    except (DecodeError, RecursionError):  # Shown as the string that it is.
        arguments = one_line(call["arguments"])
    return f'{{"name": {one_line(call["name"])}, "arguments": {arguments}}}'


def one_line(value: object, order: Literal["sorted"] | None = None) -> str:
    """As JSON for people to read."""
    return json.format(json.encode(value, order=order).decode(), indent=0)


def _number(written: str) -> float:
    """2.0 and 2 are one argument."""
    number = float(written)
    return int(number) if number.is_integer() else number


_decode_arguments = json.Decoder(float_hook=_number).decode


class Request(Struct, frozen=True, omit_defaults=True):
    """What is asked. All but its priority and its thinking budget is in the journal's key."""

    messages: list[Message]
    temperature: float | None  # None asks for the model's own sampling.
    max_tokens: Whole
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
    # The part of `max_tokens` that was added for thinking. The rest is for the answer.
    thinking_tokens: Whole = 0
    # Its key in the journal, by which a batch knows it again. It is neither sent nor stored.
    key: str = ""
    # The tools that the model may call, as in OpenAI's chat API. Nothing is executed.
    tools: list[dict[str, Any]] = []
    # OpenAI's `json_schema` for the reply. Only providers that are known to take it are sent it.
    schema: dict[str, Any] | None = None

    @property
    def texts(self) -> list[str]:
        """All that goes into the prompt, for estimates of its length."""
        return [*map(text_of, self.messages), *map(one_line, self.tools)]

    @property
    def size(self) -> int:
        """Of those texts, in bytes."""
        return sum(len(text.encode(errors="replace")) for text in self.texts)

    @property
    def answer_tokens(self) -> int:
        """The token limit of the answer alone."""
        return self.max_tokens - self.thinking_tokens

    def with_thinking(self, budget: int) -> "Request":
        """The same request with this thinking budget, in place of any that it had."""
        return replace(self, max_tokens=self.answer_tokens + budget, thinking_tokens=budget)


class Usage(Struct, frozen=True, gc=False):
    """What some calls cost. `dollars` is None when the price of any of them is unknown."""

    calls: Whole = 0
    input_tokens: Whole = 0
    output_tokens: Whole = 0
    dollars: Amount | None = 0.0
    seconds: Amount = 0.0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.calls + other.calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            None if self.dollars is None or other.dollars is None else self.dollars + other.dollars,
            self.seconds + other.seconds,
        )


NOTHING = Usage()


class CallRef(Struct, frozen=True, array_like=True, gc=False):
    """Where a call is in the journal: its key, and the file and bytes of its row."""

    key: str
    file: str
    offset: Whole
    size: Whole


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
    # The body that was really sent, without its messages and tools.
    sent: dict[str, Any] = {}
    tokens: list[Token] = []
    # A cascade's reply names the stage that gave it, and the calls behind it.
    stage: str = ""
    parts: list[CallRef] = []
    # How many of its output tokens were thinking, where the server says.
    reasoning_tokens: Whole = 0
    # How many characters of the answer are within its token limit, if not all. It is 0 for
    # thinking that was cut off before it showed any marker.
    kept: Whole | None = None
    # Where thinking that the text never opened ends, once the model's other replies have settled
    # that. It is 0 where the closing marker is part of the answer.
    unopened_end: Whole | None = None
    tool_calls: list[FunctionCall] = []

    @property
    def answer(self) -> str:
        """The text and tool calls, without thinking: all that a later turn or a judge may see."""
        if self.reasoning and self._echoes_reasoning:
            return ""
        text = self.text if markers.is_plain(self.text) else self.split.answer
        return with_calls(text, self.tool_calls)[: self.kept]

    @property
    def thinking(self) -> str:
        """As much of it as the server shows."""
        if self._echoes_reasoning:
            return self.reasoning
        inline = self.text if self.kept == 0 else self.split.thinking
        return self.reasoning + inline

    @property
    def thought(self) -> bool:
        """Whether it spent tokens on thinking, shown or hidden."""
        if not (self.reasoning or self.kept == 0) and markers.is_plain(self.text):
            return bool(self.reasoning_tokens)
        thinking = self.thinking
        if thinking and self.finish == "length" and not self.answer:
            return True
        return bool(self.reasoning_tokens or (thinking and not markers.is_blank(thinking)))

    @property
    def may_have_thought(self) -> bool:
        """For a reply of a few tokens, too short to close what its chat template opened."""
        unfinished = not self.text or markers.sounds_like_thinking(self.text)
        return self.thought or (self.finish == "length" and unfinished)

    @property
    def has_ambiguous_marker(self) -> bool:
        """Whether it has a closing marker that may end unopened thinking, or be part of an answer.

        A file's answer has no other replies to go by, and a reply with parts was settled in them.
        """
        if self.unopened_end is not None or self.kept == 0 or self.parts or not self.usage.calls:
            return False
        if not (first := markers.end_of_first_closing(self.text)):
            return False
        opened = replace(self, unopened_end=0).split.thinking
        return not (opened or markers.is_blank(self.text[:first]))

    @property
    def split(self) -> markers.Split:
        # A reply that we shortened had reached its answer, like one with its thinking set apart.
        answered = self.finish == "stop" or self.kept or self.reasoning or self.reasoning_tokens
        # A model's reply is stored with `unopened_end` unless the model usually thinks unopened.
        called = bool(self.usage.calls or self.parts)
        return markers.split(
            self.text, cut_off=not answered, unopened_end=self.unopened_end, expected=called
        )

    @property
    def _echoes_reasoning(self) -> bool:
        """Some servers give thinking that was cut off as the content too."""
        return self.finish == "length" and self.text.strip() == self.reasoning.strip() != ""


Backend = Callable[[Request], Awaitable[Reply]]
