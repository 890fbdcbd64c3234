"""What replies show of a model's thinking, and an answer held to its cap once thinking had room."""

from msgspec.structs import replace

from mtbench_backends.calls import Message, Reply, Request
from mtbench_backends.markers import sounds_like_thinking, split

_BYTES_PER_TOKEN = 4  # Of most text. In bytes, Chinese and English differ little.
_ENOUGH_REPLIES = 32
_SUM: Message = {"role": "user", "content": "What is 17 times 23? Reply with the number alone."}


class Habit:
    """Whether a model thinks, by its replies so far."""

    def __init__(self, opens_thinking: bool | None) -> None:
        """`opens_thinking` is the chat template's word, where we can read it."""
        self._opens_thinking = opens_thinking
        self.thinks = self.is_known = bool(opens_thinking)
        # Only the end of its thinking is marked, so a reply with no marker never got that far.
        self.unopened = bool(opens_thinking)
        self.is_settled = False  # Only a reply that was cut off can still tell more.
        self._marked = self._unopened = self._plain = 0

    def see(self, request: Request, reply: Reply) -> None:
        could_think = not (request.frame or request.logprobs)
        if could_think and (reply.finish == "length" or not self.is_settled):
            self.count(reply)

    def count(self, reply: Reply) -> None:
        if not self.thought_in(reply):
            if reply.finish == "length":
                return
            self._plain += 1
        elif reply.kept == 0 or split(reply.text).unopened:
            self._unopened += 1
        else:
            self._marked += 1
        self.is_known = True
        self.is_settled = self._marked + self._unopened + self._plain >= _ENOUGH_REPLIES
        # Most replies must agree, since a plain model may write a stray closing marker.
        self.unopened = bool(self._opens_thinking) or self._unopened > self._plain
        self.thinks = self.unopened or self._marked > 0

    def count_endless(self, reply: Reply) -> None:
        """The last resort, for a model that could not even finish a simple sum."""
        self.count(replace(reply, kept=0) if sounds_like_thinking(reply.text) else Reply(""))

    def thought_in(self, reply: Reply) -> bool:
        """A server may neither show thinking nor count it. A cut reply then has little text."""
        if reply.finish == "length" and self._opens_thinking is None:
            unseen = reply.usage.output_tokens > 2 * len(reply.text.encode())
            if not reply.text or (unseen and reply.usage.calls == 1):
                return True
        return reply.thought

    def held(self, request: Request, reply: Reply) -> Reply:
        """A new reply that had room for thinking, as it is stored."""
        if reply.finish == "length" and self.unopened and not reply.thinking:
            return replace(reply, kept=0)
        return within_cap(request, reply)


def within_cap(request: Request, reply: Reply) -> Reply:
    """An answer that ran on into the room for thinking ends where its cap would have."""
    answer, cap = reply.answer, request.max_tokens - request.thinking_tokens
    tokens = _tokens_of(answer, reply)
    if not answer or tokens <= cap:
        return reply
    return replace(reply, finish="length", kept=max(1, int(len(answer) * cap / tokens)))


def checks_like(request: Request) -> list[Request]:
    """The first shows most models' habit. The second lets thinking with no opening marker end."""
    system = [message for message in request.messages if message["role"] == "system"]
    return [Request([*system, _SUM], 0.0, cap, seed=0) for cap in (16, 2048)]


def _tokens_of(answer: str, reply: Reply) -> float:
    size, usage = len(answer.encode()), reply.usage
    if usage.calls != 1 or not usage.output_tokens:  # Unknown, or with other attempts' mixed in.
        return size / _BYTES_PER_TOKEN
    if reply.reasoning_tokens:
        return usage.output_tokens - reply.reasoning_tokens
    share = usage.output_tokens * size / (size + len(reply.thinking.encode()) or 1)
    # More tokens than bytes mean that some thinking was neither shown nor counted.
    return share if share <= size else size / _BYTES_PER_TOKEN
