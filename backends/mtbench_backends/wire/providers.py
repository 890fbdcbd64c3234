"""The hosted providers. To add one, add a row to `PROVIDERS`."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from mtbench_backends.settings import DEFAULT_CONCURRENCY
from mtbench_backends.wire.dialects import ANTHROPIC, OPENAI, Dialect

_THINKERS = r"gpt-6|claude-(sonnet|opus)-5|gemini-[34]|deepseek-(flash|pro|v4)"


class Provider(Struct, frozen=True, kw_only=True):
    key_env: str = ""
    url_env: str = ""
    url: str = ""
    # Its own hosts, where each customer has a different one.
    domains: tuple[str, ...] = ()
    # What follows the base URL, unless the user has written it already.
    path: str = "/chat/completions"
    key_header: tuple[str, str] = ("Authorization", "Bearer {}")
    dialect: Dialect = OPENAI
    # Its name in genai-prices.
    priced_as: str = ""
    # Its ways to half price: how the names of its flex models begin, and whose batch API it has.
    flex: tuple[str, ...] = ()
    batches: Literal["", "openai", "azure", "anthropic"] = ""
    # Whether it charges for writing to a prompt cache unless it is told not to.
    writes_cache: bool = False

    max_tokens_field: str = "max_tokens"
    # The max_tokens to send when only the first token is read.
    one_token_limit: int = 1
    # Fields that it is known to reject or ignore.
    omits: frozenset[str] = frozenset()
    # Sent so that a server does not fill these in from a checkpoint's generation config.
    neutral: Mapping[str, Any] = {}
    continues_replies: bool = False
    may_be_vllm: bool = False
    # A server is sent no schema, which would keep a model that thinks from closing its thinking.
    takes_schema: bool = False

    # What a request costs against the limit on tokens per minute.
    charge: Literal["larger of prompt and max_tokens", "prompt and max_tokens", "prompt"] = "prompt"
    # Whether that allowance returns all at once each minute, rather than steadily.
    resets_each_minute: bool = False
    # Whether its 429 means too many calls at once, rather than too many in a minute.
    limits_concurrency: bool = False
    concurrency: int = 500
    # Seconds without a reply after which it counts as down.
    wait: float = 120

    def thinks(self, name: str) -> bool:
        """Whether a model of this name is known to think unless it is told not to."""
        return bool(self.url_env and re.search(_THINKERS, name))


_ANY_NAME = ("",)

PROVIDERS: Mapping[str, Provider] = {
    "openai": Provider(
        key_env="OPENAI_API_KEY",
        url_env="OPENAI_BASE_URL",
        url="https://api.openai.com/v1",
        priced_as="openai",
        flex=_ANY_NAME,
        batches="openai",
        takes_schema=True,
        writes_cache=True,
        max_tokens_field="max_completion_tokens",
        one_token_limit=16,
        charge="larger of prompt and max_tokens",
        # Keeping up with one GPU takes over a thousand long judgments. Its headers set the pace.
        concurrency=2048,
    ),
    "anthropic": Provider(
        key_env="ANTHROPIC_API_KEY",
        url_env="ANTHROPIC_BASE_URL",
        url="https://api.anthropic.com",
        path="/v1/messages",
        dialect=ANTHROPIC,
        priced_as="anthropic",
        batches="anthropic",
        omits=frozenset({"temperature", "seed", "logprobs"}),
    ),
    "azure": Provider(
        key_env="AZURE_OPENAI_API_KEY",
        url_env="AZURE_OPENAI_ENDPOINT",
        domains=(".azure.com", ".azure.us", ".azure.cn"),
        path="/openai/v1/chat/completions",
        key_header=("api-key", "{}"),
        priced_as="azure",
        flex=_ANY_NAME,
        batches="azure",
        takes_schema=True,
        writes_cache=True,
        max_tokens_field="max_completion_tokens",
        one_token_limit=16,
        charge="prompt and max_tokens",
        resets_each_minute=True,
    ),
    "gemini": Provider(
        key_env="GEMINI_API_KEY",
        url_env="GEMINI_BASE_URL",
        url="https://generativelanguage.googleapis.com/v1beta/openai",
        priced_as="google",
        takes_schema=True,
        flex=_ANY_NAME,
    ),
    "openrouter": Provider(
        key_env="OPENROUTER_API_KEY",
        url_env="OPENROUTER_BASE_URL",
        url="https://openrouter.ai/api/v1",
        priced_as="openrouter",
        flex=("openai/", "google/"),
        # It passes on the limits of whoever runs the model.
        charge="larger of prompt and max_tokens",
    ),
    "deepseek": Provider(
        key_env="DEEPSEEK_API_KEY",
        url_env="DEEPSEEK_BASE_URL",
        url="https://api.deepseek.com",
        priced_as="deepseek",
        limits_concurrency=True,
    ),
}

# Whatever answers at NAME@URL. If it reports limits, it is most likely a gateway to OpenAI.
SERVER = Provider(
    neutral={
        "top_p": 1.0,
        "top_k": -1,
        "min_p": 0.0,
        "repetition_penalty": 1.0,
        "presence_penalty": 0.0,
        "frequency_penalty": 0.0,
    },
    charge="larger of prompt and max_tokens",
    concurrency=DEFAULT_CONCURRENCY,
    wait=300,
    may_be_vllm=True,
)

# The servers that we launch.
ENGINES: Mapping[str, Provider] = {
    "vllm": Provider(
        neutral=SERVER.neutral,
        continues_replies=True,
        may_be_vllm=True,
        concurrency=DEFAULT_CONCURRENCY,
    ),
    "transformers": Provider(
        neutral={"top_p": 1.0}, omits=frozenset({"logprobs"}), concurrency=DEFAULT_CONCURRENCY
    ),
}
