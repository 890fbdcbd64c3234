"""The body of a request, and how it changes when a server rejects part of it."""

import re

from msgspec import Struct
from msgspec.structs import replace

from mtbench_backends.activity import Activity
from mtbench_backends.calls import Message, Request
from mtbench_backends.errors import Refused, UsageError
from mtbench_backends.settings import ModelSettings
from mtbench_backends.wire import bounds
from mtbench_backends.wire.dialects import Body
from mtbench_backends.wire.failures import Rejected
from mtbench_backends.wire.providers import Provider

_CAP_NAMES = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_OURS = {"model", "messages", "stream", "n", *_CAP_NAMES}
# A user has no need to hear that these were left out.
_UNSEEN = ("cache_salt", "cache_prompt", "prompt_cache_options")
_TAKES_CACHE_OPTIONS = r"gpt-?(5\.[6-9]|[6-9])"
_FEW_ALTERNATIVES = 5
_UNSUPPORTED = (
    r"(?i)unsupported|n[o']t (be )?(support|permitted|allowed|enabled|available)|deprecated"
    r"|unknown|unrecognized|unexpected|only .{0,30}(allowed|supported)"
)
_NO_SYSTEM_ROLE = r"(?i)\bsystem\W+(role|message|prompt)|role\b.*\bsystem|developer instruction"


class Written(Struct, frozen=True):
    """A request as one attempt sends it."""

    request: Request
    cap: int
    fields: Body  # What is recorded: all but the messages.
    body: Body


class Fields:
    def __init__(
        self,
        name: str,
        provider: Provider,
        settings: ModelSettings,
        activity: Activity,
        *,
        flex: bool = False,
        only_batches: bool = False,
        label: str = "",
    ) -> None:
        if clash := sorted(_OURS & settings.extra.keys()):
            raise UsageError(f"the extra fields for {label or name} cannot set {', '.join(clash)}")
        self._model, self._name = name, label or name  # As it is sent, and as it is shown.
        self._provider = provider
        self._activity = activity
        self._cap_field = provider.cap_field
        self._lowest_cap, self.highest_cap, self._most_alternatives = 1, 2**31, 2**31
        self._takes_system: bool | None = None
        self._dropped = set(provider.omits)
        # With no check to ask, a model before GPT-5.6 would reject it in a whole batch.
        if only_batches and not re.search(_TAKES_CACHE_OPTIONS, name):
            self._dropped.add("prompt_cache_options")
        # What the user asked for is never adapted away.
        self._chosen: Body = {}
        if settings.effort:
            self._chosen |= provider.dialect.write_effort(settings.effort)
        if settings.chat_template_kwargs:
            self._chosen["chat_template_kwargs"] = settings.chat_template_kwargs
        for field, value in settings.extra.items():
            if value is None:
                self._dropped.add(field)
            else:
                self._chosen[field] = value
        if flex:
            self._chosen["service_tier"] = "flex"
        self.tier = str(self._chosen.get("service_tier", ""))

    @property
    def gives_logprobs(self) -> bool:
        """As far as is known."""
        return "logprobs" not in self._dropped

    def write(self, request: Request, cap: int | None, salt: str = "") -> Written:
        """With no cap, the reply may run to the end of the context.

        A salt keeps a probe out of vLLM's prefix cache, whose entries carry their batch's noise.
        """
        fields: Body = {"model": self._model}
        if request.temperature is not None:
            fields["temperature"] = request.temperature
            fields |= self._provider.neutral
        if cap is not None:
            # Not for any other small cap: answers and stored probes depend on theirs.
            if request.max_tokens == 1 and (request.logprobs or salt):
                cap = max(cap, self._provider.one_token_cap)
            fields[self._cap_field] = cap = min(max(cap, self._lowest_cap), self.highest_cap)
        if request.seed is not None:
            fields["seed"] = request.seed
        if request.logprobs is not None and self.gives_logprobs:
            fields["logprobs"] = True
            if request.logprobs:
                fields["top_logprobs"] = min(request.logprobs, self._most_alternatives)
        elif is_one_token_verdict(request):
            raise Refused(
                f"{self._name} gives no logprobs, which a verdict of one token needs; "
                "choose another judge, or --mode pairwise"
            )
        if self._provider.writes_cache:
            # Writing costs a quarter more, and no two of our prompts share a start long enough.
            # Short prompts are never cached, but they show whether the model takes the field.
            fields["prompt_cache_options"] = {"mode": "explicit"}
        if salt and self._provider.may_be_vllm:
            fields["cache_salt"] = salt
            if not self._provider.continues_replies:  # It may also be llama.cpp.
                fields["cache_prompt"] = False
        for field in self._dropped:
            fields.pop(field, None)
        if request.temperature is not None and "temperature" in self._provider.omits:
            self._activity.tell(f"{self._name} takes no temperature, so it samples in its own way.")
        fields |= self._chosen

        messages = (without_system(request) if self._takes_system is False else request).messages
        if request.frame and self._provider.continues_replies:
            start, end = request.frame
            messages = [*messages, {"role": "assistant", "content": start}]
            fields |= {"continue_final_message": True, "add_generation_prompt": False}
            fields["stop"] = [end]
        body = self._provider.dialect.write_messages(messages) | fields
        return Written(request, cap or request.max_tokens, fields, body)

    def drop(self, field: str, notice: str) -> None:
        self._dropped.add(field)
        self._activity.tell(notice)

    def adapt(self, written: Written, rejected: Rejected) -> int | None:
        """Change what the server dislikes and give the cap to send now, or else raise."""
        cap = written.cap if _CAP_NAMES.keys() & written.fields.keys() else None
        if re.search(bounds.OVERFLOW, rejected.words, re.IGNORECASE):
            cap = cap and bounds.cap_that_fits(cap, rejected.words)
        else:
            self._change(written, rejected)
        # Another call in flight may have made the change first, which is as good.
        salt = written.fields.get("cache_salt", "")
        if self.write(written.request, cap, salt).body == written.body:
            raise Refused(str(rejected)) from None
        return cap

    def may_dislike_system(self, request: Request, rejected: Rejected) -> bool:
        """Whether only a try without that role can tell. Servers word it in too many ways."""
        words = rejected.words
        if re.search(bounds.OVERFLOW, words, re.IGNORECASE) or bounds.lowest_cap(words):
            return False
        return self._takes_system is None and without_system(request) != request

    def note_reply(self, request: Request) -> None:
        if self._takes_system is None and request.messages[0]["role"] == "system":
            self._takes_system = True

    def move_system(self) -> None:
        if not self._takes_system:
            self._takes_system = False
            self._tell("rejects the system role, so that text now opens the first user message")

    def _change(self, written: Written, rejected: Rejected) -> None:
        words, body = rejected.words, written.body
        mentioned = set(re.findall(r"\w+", rejected.param or words)) & body.keys()
        unsupported = re.search(_UNSUPPORTED, words)
        harmless = {"seed", *_UNSEEN, "logprobs", "top_logprobs", *self._provider.neutral}

        if (most := bounds.highest_cap(words)) and most < written.cap:
            self.highest_cap = most
            self._tell(f"writes at most {most:,} tokens, so that is its cap")
        elif (least := bounds.lowest_cap(words)) and least > written.cap:
            self._lowest_cap = least
        elif (most := bounds.most_alternatives(words)) and most < body.get("top_logprobs", 0):
            self._most_alternatives = most
        elif "top_logprobs" in mentioned and body["top_logprobs"] > _FEW_ALTERNATIVES:
            self._most_alternatives = _FEW_ALTERNATIVES
        elif fields := (mentioned & harmless) - self._chosen.keys():
            if fields & {"logprobs", "top_logprobs"}:
                fields = fields - {"top_logprobs"} | {"logprobs"}
            self._dropped |= fields
            if fields - {"logprobs", *_UNSEEN}:
                self._tell(f"rejects {', '.join(sorted(fields))}, which we now leave out")
        elif unsupported and self._provider.cap_field in mentioned:
            self._cap_field = _CAP_NAMES[self._provider.cap_field]
            self._tell(f"rejects {self._provider.cap_field}, so we send {self._cap_field}")
        elif unsupported and "temperature" in mentioned - self._chosen.keys():
            self._dropped.add("temperature")
            self._tell("rejects temperature, so it samples in its own way")
        elif _dislikes_system(rejected) and written.request.messages[0]["role"] == "system":
            self.move_system()
        elif self.tier == "flex" and re.search(
            r"(?i)service.tier|\bflex\b", rejected.param + words
        ):
            way_on = "--batch is the other way to half price"
            raise UsageError(f"{self._name} has no flex tier ({way_on}): {rejected}")
        elif chosen := sorted(mentioned & self._chosen.keys()):
            raise UsageError(f"{rejected} (change or remove your setting of {chosen[0]})")

    def _tell(self, news: str) -> None:
        self._activity.tell(f"{self._name} {news}.")


def _dislikes_system(rejected: Rejected) -> bool:
    if rejected.param == "messages[0].role" or "roles must alternate" in rejected.words:
        return True
    return all(re.search(pattern, rejected.words) for pattern in (_NO_SYSTEM_ROLE, _UNSUPPORTED))


def without_system(request: Request) -> Request:
    if len(request.messages) < 2 or request.messages[0]["role"] != "system":
        return request
    system, first, *rest = request.messages
    both: Message = {"role": first["role"], "content": f"{system['content']}\n\n{first['content']}"}
    return replace(request, messages=[both, *rest])


def is_one_token_verdict(request: Request) -> bool:
    return request.max_tokens == 1 and bool(request.logprobs)


def characters(request: Request) -> int:
    return sum([len(message["content"]) for message in request.messages])
