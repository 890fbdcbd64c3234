"""What replies show of a model's thinking, and an answer held to its cap once thinking had room."""

from msgspec.structs import replace

from mtbench_backends.calls import Message, Reply, Request
from mtbench_backends.markers import end_of_first_closing, end_of_unopened, sounds_like_thinking

_BYTES_PER_TOKEN = 4  # Of most text. In bytes, Chinese and English differ little.
_ENOUGH_REPLIES = 32
_PLAIN_FROM = 0.9  # Of the questions. The answers to a few may be about markers.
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
        # By question, since all its turns and samples may show the same marker: True if the reply
        # clearly closed thinking that it never opened, and False if it had no marker at all.
        self._closed: dict[int, bool | None] = {}

    def see(self, request: Request, reply: Reply) -> None:
        if request.frame or request.logprobs or (self.is_settled and reply.finish == "stop"):
            return
        if reply.depends_on_habit:  # As evidence of the habit, it has only its text.
            reply = replace(reply, unopened_end=end_of_unopened(reply.text))
        self.count(reply)
        parts = reply.split
        if len(self._closed) < _ENOUGH_REPLIES and (reply.finish == "stop" or parts.unopened):
            unclear = parts.thinking or end_of_first_closing(reply.text)
            closed = parts.unopened or (None if unclear else False)
            self._closed.setdefault(_question_of(request), closed)

    def evidence_beside(self, request: Request) -> list[bool | None]:
        own = _question_of(request)
        return [closed for question, closed in self._closed.items() if question != own]

    def marker_ends_thinking(self, request: Request, reply: Reply) -> bool | None:
        """For a reply that depends on the habit. None if the model has no clear one."""
        if reply.reasoning:  # The server has taken the thinking out already.
            return False
        others = self.evidence_beside(request)
        if self._opens_thinking or others.count(True) > len(others) / 2:
            return True
        return False if others and others.count(False) >= _PLAIN_FROM * len(others) else None

    def read(self, request: Request, reply: Reply) -> Reply:
        """A reply that depends on the habit, with the end of its thinking settled for good."""
        text, ends = reply.text, self.marker_ends_thinking(request, reply)
        if not ends:
            end = end_of_unopened(text) if ends is None else 0
        elif reply.thinking or (reply.finish == "length" and not reply.kept):
            return reply  # It reads so as it stands, or was cut off before the real marker.
        else:
            end = end_of_first_closing(text)
        # Any cut at the cap was of another answer.
        finish = "stop" if reply.kept else reply.finish
        return replace(reply, unopened_end=end, finish=finish, kept=None)

    def count(self, reply: Reply) -> None:
        if not self.thought_in(reply):
            if reply.finish == "length":
                return
            self._plain += 1
        elif reply.kept == 0 or reply.split.unopened:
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


def _question_of(request: Request) -> int:
    return hash(next((m["content"] for m in request.messages if m["role"] == "user"), ""))


def _tokens_of(answer: str, reply: Reply) -> float:
    size, usage = len(answer.encode()), reply.usage
    if usage.calls != 1 or not usage.output_tokens:  # Unknown, or with other attempts' mixed in.
        return size / _BYTES_PER_TOKEN
    if reply.reasoning_tokens:
        return usage.output_tokens - reply.reasoning_tokens
    share = usage.output_tokens * size / (size + len(reply.thinking.encode()) or 1)
    # More tokens than bytes mean that some thinking was neither shown nor counted.
    return share if share <= size else size / _BYTES_PER_TOKEN
