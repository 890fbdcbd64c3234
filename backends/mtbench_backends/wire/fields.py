"""The body of a request, and how it changes when a server rejects part of it."""

import re

from msgspec import Struct
from msgspec.structs import replace

from mtbench_backends.activity import Activity
from mtbench_backends.calls import Message, Request
from mtbench_backends.errors import Refused, UsageError, says_too_long
from mtbench_backends.settings import ModelSettings
from mtbench_backends.wire.dialects import Body
from mtbench_backends.wire.failures import Rejected
from mtbench_backends.wire.providers import Provider

_OTHER_LIMIT_FIELD = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_RESERVED = {"model", "messages", "stream", "n", *_OTHER_LIMIT_FIELD}
# A user has no need to hear that these were left out.
_DROPPED_SILENTLY = ("cache_salt", "cache_prompt", "prompt_cache_options")
_TAKES_CACHE_OPTIONS = r"gpt-?(5\.[6-9]|[6-9])"
_FEW_TOP_LOGPROBS = 5
_UNSUPPORTED = (
    r"(?i)unsupported|n[o']t (be )?(support|permitted|allowed|enabled|available)|deprecated"
    r"|unknown|unrecognized|unexpected|only .{0,30}(allowed|supported)"
)
_NO_SYSTEM_ROLE = r"(?i)\bsystem\W+(role|message|prompt)|role\b.*\bsystem|developer instruction"
ABOUT_TOOLS = r"(?i)tool|function"

# The bounds that servers state when they reject a request, each in its own words.
_CONTEXT = (
    r"context length (?:is |of (?:only )?|\()(\d+)",  # vLLM, SGLang, LM Studio, OpenRouter
    r"max_model_len=(?:\w+=)?(\d+)",
    r"`max_new_tokens` must be <= (\d+)",  # TGI
    r"context limit: \d+ \+ \d+ > (\d+)",  # Anthropic
)
_PROMPT = (
    r"(\d+) (?:in the messages|input tokens|tokens from the input|`inputs` tokens|of text input)",
    r"(?:input|request) \((\d+) tokens\)",
    r"context limit: (\d+) \+",
)
_LIMIT_FIELD = r"max_(?:completion_|new_|output_)?tokens"
_AT_MOST = r"(?:<=|less than or equal to|at most|max allowed:|between \d and|\[\d,) `?(\d+)"


class PreparedRequest(Struct, frozen=True):
    """A request as one attempt sends it."""

    request: Request
    max_tokens: int  # What is sent, which may differ from the request's.
    fields: Body  # What is recorded: all but the messages and tools.
    body: Body


class RequestWriter:
    """Writes one model's request bodies, and remembers what its server has rejected."""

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
        if clash := sorted(_RESERVED & settings.extra.keys()):
            raise UsageError(f"the extra fields for {label or name} cannot set {', '.join(clash)}")
        self._model, self._name = name, label or name  # As it is sent, and as it is shown.
        self._provider = provider
        self._activity = activity
        self._max_tokens_field = provider.max_tokens_field
        self._lowest_max_tokens, self.highest_max_tokens, self._max_top_logprobs = 1, 2**31, 2**31
        self._takes_system: bool | None = None
        self._dropped = set(provider.omits)
        # No single call can test this field here, and a model before GPT-5.6 rejects it.
        if only_batches and not re.search(_TAKES_CACHE_OPTIONS, name):
            self._dropped.add("prompt_cache_options")
        # What the user asked for is never adapted away.
        self._user_fields: Body = {}
        if settings.effort:
            self._user_fields |= provider.dialect.write_effort(settings.effort)
        if settings.chat_template_kwargs:
            self._user_fields["chat_template_kwargs"] = settings.chat_template_kwargs
        for field, value in settings.extra.items():
            if value is None:
                self._dropped.add(field)
            else:
                self._user_fields[field] = value
        if flex:
            self._user_fields["service_tier"] = "flex"
        self.tier = str(self._user_fields.get("service_tier", ""))

    @property
    def gives_logprobs(self) -> bool:
        """False once the provider is known to omit them, or has rejected them."""
        return "logprobs" not in self._dropped

    def write(self, request: Request, max_tokens: int | None, salt: str = "") -> PreparedRequest:
        """With no `max_tokens`, the reply may run to the end of the context.

        A salt keeps a probe out of vLLM's prefix cache, whose entries carry their batch's noise.
        """
        fields: Body = {"model": self._model}
        if request.temperature is not None:
            fields["temperature"] = request.temperature
            fields |= self._provider.neutral
        if max_tokens is not None:
            # No other small limit is raised, since answers and stored probes depend on theirs.
            if request.max_tokens == 1 and (request.logprobs or salt):
                max_tokens = max(max_tokens, self._provider.one_token_limit)
            max_tokens = min(max(max_tokens, self._lowest_max_tokens), self.highest_max_tokens)
            fields[self._max_tokens_field] = max_tokens
        if request.seed is not None:
            fields["seed"] = request.seed
        if request.logprobs is not None and self.gives_logprobs:
            fields["logprobs"] = True
            if request.logprobs:
                fields["top_logprobs"] = min(request.logprobs, self._max_top_logprobs)
        elif is_one_token_verdict(request):
            raise Refused(
                f"{self._name} returns no logprobs, which the one-token mode needs; choose another "
                "judge, or --mode pairwise"
            )
        if request.schema and self._provider.takes_schema:
            fields["response_format"] = {"type": "json_schema", "json_schema": request.schema}
        if self._provider.writes_cache:
            # A cache write costs a quarter more, and no two of our prompts share a long prefix.
            # Short prompts are never cached, but they show whether the model takes the field.
            fields["prompt_cache_options"] = {"mode": "explicit"}
        if salt and self._provider.may_be_vllm:
            fields["cache_salt"] = salt
            if not self._provider.continues_replies:  # It may also be llama.cpp.
                fields["cache_prompt"] = False
        for field in self._dropped:
            fields.pop(field, None)
        if request.temperature is not None and "temperature" in self._provider.omits:
            self._activity.tell(
                f"{self._name} does not accept a temperature, so it uses its default sampling."
            )
        fields |= self._user_fields

        messages = (without_system(request) if self._takes_system is False else request).messages
        if request.frame and self._provider.continues_replies:
            start, end = request.frame
            messages = [*messages, {"role": "assistant", "content": start}]
            fields |= {"continue_final_message": True, "add_generation_prompt": False}
            fields["stop"] = [end]
        if request.tools and ("tools" in fields or "tools" in self._dropped):
            raise UsageError(f"the extra fields for {self._name} cannot replace a question's tools")
        body = self._provider.dialect.write_messages(messages, request.tools) | fields
        return PreparedRequest(request, max_tokens or request.max_tokens, fields, body)

    def drop(self, field: str, notice: str) -> None:
        self._dropped.add(field)
        self._activity.tell(notice)

    def adapt(self, prepared: PreparedRequest, rejected: Rejected) -> int | None:
        """Change what the server dislikes and give the max_tokens to send now, or else raise."""
        max_tokens = (
            prepared.max_tokens if _OTHER_LIMIT_FIELD.keys() & prepared.fields.keys() else None
        )
        if says_too_long(rejected.words):
            max_tokens = max_tokens and _max_tokens_that_fit(max_tokens, rejected.words)
        # A tool's parameter may have the name of one of our fields, such as `temperature`.
        elif not (
            prepared.request.tools and re.search(ABOUT_TOOLS, rejected.param or rejected.words)
        ):
            self._change(prepared, rejected)
        # Another call in flight may have made the change first, which is as good.
        salt = prepared.fields.get("cache_salt", "")
        if self.write(prepared.request, max_tokens, salt).body == prepared.body:
            raise Refused(str(rejected)) from None
        return max_tokens

    def may_dislike_system(self, request: Request, rejected: Rejected) -> bool:
        """Whether to try again without the system role. Servers reject it in many wordings."""
        words = rejected.words
        if says_too_long(words) or _stated_min_tokens(words):
            return False
        return self._takes_system is None and without_system(request) != request

    def record_reply(self, request: Request) -> None:
        if self._takes_system is None and request.messages[0]["role"] == "system":
            self._takes_system = True

    def move_system(self) -> None:
        if not self._takes_system:
            self._takes_system = False
            self._tell(
                "rejects the system role, so the system prompt is put at the start of the first "
                "user message"
            )

    def _change(self, prepared: PreparedRequest, rejected: Rejected) -> None:
        words, body = rejected.words, prepared.body
        mentioned = set(re.findall(r"\w+", rejected.param or words)) & body.keys()
        unsupported = re.search(_UNSUPPORTED, words)
        harmless = {"seed", *_DROPPED_SILENTLY, "logprobs", "top_logprobs", *self._provider.neutral}
        harmless.add("response_format")

        if (most := _stated_max_tokens(words)) and most < prepared.max_tokens:
            self.highest_max_tokens = most
            self._tell(f"generates at most {most:,} tokens, so max_tokens is lowered to that")
        elif (least := _stated_min_tokens(words)) and least > prepared.max_tokens:
            self._lowest_max_tokens = least
        elif (most := _stated_max_top_logprobs(words)) and most < body.get("top_logprobs", 0):
            self._max_top_logprobs = most
        elif "top_logprobs" in mentioned and body["top_logprobs"] > _FEW_TOP_LOGPROBS:
            self._max_top_logprobs = _FEW_TOP_LOGPROBS
        elif fields := (mentioned & harmless) - self._user_fields.keys():
            if fields & {"logprobs", "top_logprobs"}:
                fields = fields - {"top_logprobs"} | {"logprobs"}
            self._dropped |= fields
            if fields - {"logprobs", *_DROPPED_SILENTLY}:
                self._tell(f"rejects {', '.join(sorted(fields))}, which later requests leave out")
        elif unsupported and self._provider.max_tokens_field in mentioned:
            self._max_tokens_field = _OTHER_LIMIT_FIELD[self._provider.max_tokens_field]
            self._tell(
                f"rejects {self._provider.max_tokens_field}, so {self._max_tokens_field} is sent "
                "instead"
            )
        elif unsupported and "temperature" in mentioned - self._user_fields.keys():
            self._dropped.add("temperature")
            self._tell("rejects temperature, so it uses its default sampling")
        elif _rejects_system_role(rejected) and prepared.request.messages[0]["role"] == "system":
            self.move_system()
        elif self.tier == "flex" and re.search(
            r"(?i)service.tier|\bflex\b", rejected.param + words
        ):
            advice = "try --batch for half price"
            raise UsageError(f"{self._name} has no flex tier ({advice}): {rejected}")
        elif chosen := sorted(mentioned & self._user_fields.keys()):
            raise UsageError(f"{rejected} (change or remove your setting of {chosen[0]})")

    def _tell(self, message: str) -> None:
        self._activity.tell(f"{self._name} {message}.")


def _rejects_system_role(rejected: Rejected) -> bool:
    if rejected.param == "messages[0].role" or "roles must alternate" in rejected.words:
        return True
    return all(re.search(pattern, rejected.words) for pattern in (_NO_SYSTEM_ROLE, _UNSUPPORTED))


def without_system(request: Request) -> Request:
    if len(request.messages) < 2 or request.messages[0]["role"] != "system":
        return request
    system, first, *rest = request.messages
    if first["role"] != "user":  # A log may open with the assistant's greeting.
        return replace(request, messages=[{**system, "role": "user"}, first, *rest])
    both: Message = {**first, "content": f"{system['content']}\n\n{first['content']}"}
    return replace(request, messages=[both, *rest])


def is_one_token_verdict(request: Request) -> bool:
    return request.max_tokens == 1 and bool(request.logprobs)


def characters(request: Request) -> int:
    return sum(map(len, request.texts))


def _max_tokens_that_fit(max_tokens: int, words: str) -> int | None:
    """For a prompt and max_tokens that together pass the context. None means to send no limit."""
    context, prompt = _first(_CONTEXT, words), _first(_PROMPT, words)
    if context is None or (prompt is not None and not 0 < context - prompt <= max_tokens):
        return max_tokens
    if prompt is not None and "at least" not in words:
        # SGLang keeps one token for itself.
        return min(context - prompt, max_tokens - 1) or max_tokens
    # The server did not say how much fits. If it blames max_tokens, send none.
    blamed = prompt or re.search(f"Requested token count|{_LIMIT_FIELD}", words)
    return None if blamed else max_tokens


def _stated_max_tokens(words: str) -> int | None:
    return _first((f"{_LIMIT_FIELD}.{{0,80}}?{_AT_MOST}", rf"{_LIMIT_FIELD}: \d+ > (\d+)"), words)


def _stated_min_tokens(words: str) -> int | None:
    if "output limit was reached" in words:  # OpenAI's newer models cannot stop sooner.
        return 16
    return _first(
        (f"{_LIMIT_FIELD}.{{0,80}}?(?:>=|at least|greater than or equal to) `?(\\d+)",), words
    )


def _stated_max_top_logprobs(words: str) -> int | None:
    return _first((f"(?:logprobs|top_n_tokens).{{0,80}}?{_AT_MOST}",), words)


def _first(patterns: tuple[str, ...], words: str) -> int | None:
    found = (re.search(pattern, words) for pattern in patterns)
    return next((int(match[1]) for match in found if match), None)
