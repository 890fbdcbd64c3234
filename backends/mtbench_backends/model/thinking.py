"""The rules on thinking: whether a model thinks, where that ends, and how much answer is kept."""

from msgspec.structs import replace

from mtbench_backends.activity import Activity
from mtbench_backends.calls import Message, Reply, Request
from mtbench_backends.markers import end_of_first_closing, end_of_unopened, sounds_like_thinking

# It needs a little thought, which a model that chooses whether to think then shows.
TEST_QUESTION = "What is 17 times 23? Reply with the number alone."
JUDGE_THINKING_BUDGET = 14_336

_BYTES_PER_TOKEN = 4  # Of most text. In bytes, Chinese and English differ little.
_ENOUGH_REPLIES = 32
# A model is plain if this share of the questions got no marker. A few may be about markers.
_PLAIN_FROM = 0.9


class ThinkingDetector:
    """Whether a model thinks, and how it marks that, by its replies so far."""

    def __init__(self, opens_thinking: bool | None) -> None:
        """`opens_thinking` says whether the chat template does, or is None if we cannot read it."""
        self._opens_thinking = opens_thinking
        self.thinks = self.is_known = bool(opens_thinking)
        # Only the end of its thinking is marked, so a reply with no marker never got that far.
        self.unopened = bool(opens_thinking)
        self.is_settled = False  # Enough were seen. Only a reply that was cut off can tell more.
        self._marked = self._unopened = self._plain = 0
        # By question, since all its turns and samples may show the same marker: True if the reply
        # clearly closed thinking that it never opened, and False if it had no marker at all.
        self._closed: dict[int, bool | None] = {}

    def see(self, request: Request, reply: Reply) -> None:
        if request.frame or request.logprobs or (self.is_settled and reply.finish == "stop"):
            return
        if reply.has_ambiguous_marker:  # As evidence, such a reply is read by its text alone.
            reply = replace(reply, unopened_end=end_of_unopened(reply.text))
        self._count(reply)
        parts = reply.split
        if len(self._closed) < _ENOUGH_REPLIES and (reply.finish == "stop" or parts.unopened):
            unclear = parts.thinking or end_of_first_closing(reply.text)
            closed = parts.unopened or (None if unclear else False)
            self._closed.setdefault(_question_of(request), closed)

    def assume_thinking(self) -> None:
        self._count(Reply("", reasoning_tokens=1))

    def guess_from_unfinished(self, reply: Reply) -> None:
        """The last resort, for a model that could not even finish the test question."""
        self._count(replace(reply, kept=0) if sounds_like_thinking(reply.text) else Reply(""))

    def other_questions(self, request: Request) -> list[bool | None]:
        """For each other question, whether its reply closed thinking that it never opened."""
        own = _question_of(request)
        return [closed for question, closed in self._closed.items() if question != own]

    def marker_ends_thinking(self, request: Request, reply: Reply) -> bool | None:
        """For a reply with an ambiguous marker. None if the model's other replies disagree."""
        if reply.reasoning:  # The server has taken the thinking out already.
            return False
        others = self.other_questions(request)
        if self._opens_thinking or others.count(True) > len(others) / 2:
            return True
        return False if others and others.count(False) >= _PLAIN_FROM * len(others) else None

    def resolve_marker(self, request: Request, reply: Reply) -> Reply:
        """A reply that had an ambiguous marker, with the end of its thinking settled for good."""
        text, ends = reply.text, self.marker_ends_thinking(request, reply)
        if not ends:
            end = end_of_unopened(text) if ends is None else 0
        elif reply.thinking or (reply.finish == "length" and not reply.kept):
            return reply  # It reads so as it stands, or was cut off before the real marker.
        else:
            end = end_of_first_closing(text)
        # If we truncated the answer, it was by the earlier reading, so that is undone.
        finish = "stop" if reply.kept else reply.finish
        return replace(reply, unopened_end=end, finish=finish, kept=None)

    def shows_thinking(self, reply: Reply) -> bool:
        """A server may neither show thinking nor count it. A cut reply then has little text."""
        if reply.finish == "length" and self._opens_thinking is None and not reply.tool_calls:
            unseen = reply.usage.output_tokens > 2 * len(reply.text.encode())
            if not reply.text or (unseen and reply.usage.calls == 1):
                return True
        return reply.thought

    def as_stored(self, request: Request, reply: Reply) -> Reply:
        """A new reply that had a thinking budget, with how much of it counts as the answer."""
        if reply.finish == "length" and self.unopened and not reply.thinking:
            return replace(reply, kept=0)
        return truncated(request, reply)

    def _count(self, reply: Reply) -> None:
        if not self.shows_thinking(reply):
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


class ThinkingSigns:
    """What a remote model shows of thinking in calls and attempts that the journal never sees.

    A judge's thinking budget is added to each attempt, and is no part of its stored request.
    """

    def __init__(
        self, name: str, activity: Activity, *, by_effort: bool | None, by_name: bool
    ) -> None:
        """`by_effort` is None where the user has set no reasoning effort."""
        self._name, self._activity = name, activity
        # A hint, on which a candidate is asked the test question before its first answer.
        self.may_think = by_name if by_effort is None else by_effort
        # A judge gets its budget only on its effort, or once a reply has really thought.
        self.judge_thinks = bool(by_effort)

    def see_probe(self, reply: Reply) -> None:
        self.may_think = self.may_think or reply.may_have_thought

    def see_judge_reply(self, reply: Reply) -> None:
        if not self.judge_thinks and reply.thought:
            self.judge_thinks = True
            self._activity.tell(
                f"{self._name} thinks before it answers, so it gets a thinking budget of "
                f"{JUDGE_THINKING_BUDGET:,} extra tokens."
            )

    def judge_budget(self, request: Request) -> int:
        """A verdict of one token, or one that we begin ourselves, leaves no place for thinking."""
        thinks = self.judge_thinks and not request.frame and request.max_tokens > 1
        return JUDGE_THINKING_BUDGET if thinks else 0


def truncated(request: Request, reply: Reply) -> Reply:
    """An answer that ran on into the thinking budget is cut where its own limit would have."""
    answer, limit = reply.answer, request.answer_tokens
    tokens = _tokens_of(answer, reply)
    if not answer or tokens <= limit:
        return reply
    return replace(reply, finish="length", kept=max(1, int(len(answer) * limit / tokens)))


def detection_requests(request: Request) -> list[Request]:
    """The first shows whether most models think. The second lets unopened thinking end."""
    system = [message for message in request.messages[:1] if message["role"] == "system"]
    question: Message = {"role": "user", "content": TEST_QUESTION}
    return [Request([*system, question], 0.0, max_tokens, seed=0) for max_tokens in (16, 2048)]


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
