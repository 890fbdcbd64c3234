"""Each provider's dialect, error bodies, rate-limit headers and way of charging.

The facts come from the vendors' documentation and SDKs, not from live calls. A fault's name means
the same everywhere; a provider that has no such fault raises `KeyError`.
"""

import math
import re
import time
from datetime import UTC, datetime
from typing import ClassVar
from uuid import uuid4

import orjson
from aiohttp import web

from benchmarks.simulator.calls import Call, Json, Reply, json_response
from benchmarks.simulator.limits import Bucket, Limits, Meter, Window
from benchmarks.simulator.writing import count_tokens

Fault = tuple[int, str | None, str]  # status, the provider's code for it, message
_BEFORE_GPT_5_6 = re.compile(r"gpt-(4|5(\.[0-5])?(-|$))|o\d")
_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


class Provider:
    """OpenAI's dialect with no limits, as vLLM speaks it. The others say how they differ."""

    chat_paths: tuple[str, ...] = ("/v1/chat/completions",)
    models_paths: tuple[str, ...] = ("/v1/models",)
    key_header = "Authorization"  # accepted beside a bearer token
    writes_cache = False  # unless it is told not to
    tier_header = ""  # where it names the tier that served a call, if not in the body
    faults: ClassVar[dict[str, Fault]] = {
        "bad_key": (401, "Unauthorized", "Unauthorized"),
        "unknown_model": (404, "NotFoundError", "The model does not exist."),
        "context": (400, "BadRequestError", "This model's maximum context length is exceeded."),
        "bad_request": (400, "BadRequestError", "The request is not valid."),
        "overloaded": (503, "ServiceUnavailableError", "The engine is paused."),
        "server_error": (500, "InternalServerError", "Internal server error"),
    }

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.meters: dict[str, Meter] = {}

    def environment(self, origin: str, key: str) -> dict[str, str]:
        name = type(self).__name__.upper().replace("PROVIDER", "OPENAI")
        return {f"{name}_BASE_URL": f"{origin}/v1", f"{name}_API_KEY": key}

    def read(self, body: Json) -> Call:
        messages = [(each["role"], _message_text(each)) for each in body["messages"]]
        tools = [each.get("function", each) for each in body.get("tools", ())]
        if body.get("system"):
            messages.insert(0, ("system", _text(body["system"])))
        prompt_tokens = count_tokens(sum(len(text) for _, text in messages))
        prompt_tokens += count_tokens(sum(len(orjson.dumps(tool)) for tool in tools))
        cap = body.get("max_completion_tokens") or body.get("max_tokens")
        flex = "no_capacity" in self.faults and body.get("service_tier") == "flex"
        implicit = body.get("prompt_cache_options", {}).get("mode") != "explicit"
        cached = self.writes_cache and implicit and prompt_tokens >= 1024
        cached = cached and not _BEFORE_GPT_5_6.match(body["model"])
        return Call(
            body["model"], messages, prompt_tokens, cap, flex, prompt_tokens * cached, tools
        )

    def invalid(self, request: web.Request, body: Json) -> web.Response | None:
        """The answer to a request that this provider takes for no model."""
        return None

    def tool_fault(self, body: Json) -> str | None:
        """What is wrong with a request's tools, calls or results. vLLM checks only their types."""
        for tool in body.get("tools", ()):
            if tool.get("type") != "function" or "name" not in tool.get("function", ()):
                return "tools: Input should be a function with a name"
        for message in body["messages"]:
            if message["role"] == "tool" and "tool_call_id" not in message:
                return "tool_call_id: Field required"
            for call in message.get("tool_calls", ()):
                if "id" not in call or not isinstance(call["function"]["arguments"], str):
                    return "tool_calls: Input should have an id, and its arguments as a string"
        return None

    def bad_request(self, message: str) -> web.Response:
        status, code, _ = self.faults["bad_request"]
        return json_response(self.error_body(status, code, message), status)

    def write(self, call: Call, reply: Reply) -> Json:
        message: Json = {"role": "assistant", "content": reply.text}
        if made := reply.tool_call:
            function = made | {"arguments": orjson.dumps(made["arguments"]).decode()}
            called = {"id": f"call_{uuid4().hex}", "type": "function", "function": function}
            message |= {"content": None, "tool_calls": [called]}
        choice = {
            "index": 0,
            "message": message,
            "finish_reason": "length" if reply.cut_off else "tool_calls" if made else "stop",
            "logprobs": None if reply.logprobs is None else {"content": reply.logprobs},
        }
        return {
            "id": "chatcmpl-simulated",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": call.model,
            "choices": [choice],
            "service_tier": "flex" if call.flex else "default",
            "usage": {
                "prompt_tokens": call.prompt_tokens,
                "completion_tokens": reply.tokens,
                "total_tokens": call.prompt_tokens + reply.tokens,
                "prompt_tokens_details": {"cache_write_tokens": call.cache_write_tokens},
                "completion_tokens_details": {"reasoning_tokens": reply.thinking_tokens},
            },
        }

    def model(self, name: str) -> Json:
        return {"id": name, "object": "model", "created": 0, "owned_by": "simulator"}

    def error(self, fault: str) -> web.Response:
        status, code, message = self.faults[fault]
        return json_response(self.error_body(status, code, message), status)

    def error_body(self, status: int, code: str | None, message: str) -> object:
        if status == 401:
            return {"error": message}
        param = {"NotFoundError": "model"}.get(code or "")
        return {"error": {"message": message, "type": code, "param": param, "code": status}}

    def rejected(self, field: str) -> web.Response:
        message = f"{'System role' if field == 'system' else field} not supported"
        return json_response(self.error_body(400, "BadRequestError", message), 400)

    def charges(self, call: Call) -> dict[str, int]:
        """What a request takes from each meter when it arrives."""
        return {"requests": 1, "tokens": max(call.cap or 0, call.prompt_tokens)}

    def admit(self, call: Call, in_flight: int) -> web.Response | None:
        """Charge the call, or return its refusal."""
        if not self.meters:
            return None
        due = {name: amount for name, amount in self.charges(call).items() if name in self.meters}
        if any(amount > self.meters[name].capacity for name, amount in due.items()):
            return self.error("too_large")
        wait, meter = max((self.meters[name].wait(amount), name) for name, amount in due.items())
        if wait:
            return self.rate_limited(wait, meter)
        for name, amount in due.items():
            self.meters[name].charge(amount)
        return None

    def settle(self, reply: Reply) -> None:
        """Charge what is known only once the reply is written."""

    def rate_limited(self, wait: float, meter: str = "tokens") -> web.Response:
        response = self.error("rate_limit")
        response.headers["retry-after"] = str(math.ceil(wait))
        return response

    def headers(self) -> dict[str, str]:
        return {}

    def _meter(self, kind: type[Meter], name: str, limit: int | None, seconds: float = 60) -> None:
        if limit:
            self.meters[name] = kind(limit, seconds)


class OpenAI(Provider):
    """Charges the larger of the cap and the prompt, and refunds nothing."""

    writes_cache = True
    faults: ClassVar[dict[str, Fault]] = {
        "bad_key": (401, "invalid_api_key", "Incorrect API key provided."),
        "unknown_model": (404, "model_not_found", "The model does not exist."),
        "no_credit": (429, "insufficient_quota", "You exceeded your current quota."),
        "spend_limit": (429, "project_spend_limit_exceeded", "The spend limit was reached."),
        "rate_limit": (429, "rate_limit_exceeded", "Rate limit reached."),
        "no_capacity": (429, "resource_unavailable", "Resource Unavailable"),
        "too_large": (429, "rate_limit_exceeded", "Request too large on tokens per min (TPM)."),
        "context": (400, "context_length_exceeded", "The maximum context length is exceeded."),
        "output_limit": (
            400,
            None,
            "Could not finish the message because max_tokens or model output limit was reached.",
        ),
        "bad_request": (400, None, "The request is not valid."),
        "overloaded": (503, "server_is_overloaded", "The server is overloaded."),
        "server_error": (500, None, "The server had an error."),
    }

    def __init__(self, limits: Limits) -> None:
        super().__init__(limits)
        self._meter(Bucket, "requests", limits.requests_per_minute)
        self._meter(Bucket, "tokens", limits.tokens_per_minute)

    def invalid(self, request: web.Request, body: Json) -> web.Response | None:
        if "prompt_cache_options" in body and _BEFORE_GPT_5_6.match(body["model"]):
            return self.rejected("prompt_cache_options")
        if body.get("max_completion_tokens") == 1:
            return self.error("output_limit")
        return None

    def tool_fault(self, body: Json) -> str | None:
        if fault := super().tool_fault(body):
            return fault
        if body.get("tools") == []:
            return "Invalid 'tools': empty array."
        if not all(_NAME.fullmatch(tool["function"]["name"]) for tool in body.get("tools", ())):
            return "Invalid 'tools[0].function.name': string does not match pattern."
        waiting: set[str] = set()
        for message in [*body["messages"], {"role": "assistant"}]:
            if message["role"] == "tool":
                if message["tool_call_id"] not in waiting:
                    return "Messages with role 'tool' must be a response to 'tool_calls'."
                waiting.remove(message["tool_call_id"])
            elif waiting:
                return "An assistant message with 'tool_calls' must be followed by tool messages."
            else:
                waiting = {call["id"] for call in message.get("tool_calls", ())}
        return None

    def error_body(self, status: int, code: str | None, message: str) -> Json:
        kind = "server_error" if status >= 500 else "invalid_request_error"
        if status == 429:
            kinds = {"rate_limit_exceeded": "tokens", "resource_unavailable": code}
            kind = kinds.get(code or "") or "insufficient_quota"
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    def rejected(self, field: str) -> web.Response:
        param = "messages[0].role" if field == "system" else field
        code = "unsupported_value"
        message = f"Unsupported value: '{param}' does not support this value with this model."
        if field == "system":
            message = f"Unsupported value: '{param}' does not support 'system' with this model."
        elif field == "prompt_cache_options":
            code, message = "invalid_parameter", f"{param} is not supported on this model"
        elif field != "temperature":
            code = "unsupported_parameter"
            message = f"Unsupported parameter: '{param}' is not supported with this model."
        if field == "max_tokens":
            message += " Use 'max_completion_tokens' instead."
        error = {"message": message, "type": "invalid_request_error", "param": param, "code": code}
        return json_response({"error": error}, 400)

    def rate_limited(self, wait: float, meter: str = "tokens") -> web.Response:
        requests = self.meters.get("requests")
        if requests and requests.remaining() >= 1:
            requests.charge(1)  # a refused request still counts as one
        response = super().rate_limited(wait, meter)
        response.headers["retry-after-ms"] = str(math.ceil(wait * 1000))
        return response

    def headers(self) -> dict[str, str]:
        headers = {}
        for name, meter in self.meters.items():
            headers[f"x-ratelimit-limit-{name}"] = str(meter.per_minute)
            headers[f"x-ratelimit-remaining-{name}"] = str(max(int(meter.remaining()), 0))
            headers[f"x-ratelimit-reset-{name}"] = self._duration(meter.reset())
        return headers

    def _duration(self, seconds: float) -> str:
        if seconds < 1:
            return f"{math.ceil(seconds * 1000)}ms"
        minutes, rest = divmod(seconds, 60)
        return f"{minutes:.0f}m{rest:.0f}s" if minutes else f"{rest:.3f}s"


class Azure(OpenAI):
    """Charges the prompt plus the cap to a counter that resets each minute."""

    chat_paths = ("/openai/v1/chat/completions", "/openai/deployments/{model}/chat/completions")
    models_paths = ("/openai/v1/models",)
    key_header = "api-key"
    faults: ClassVar[dict[str, Fault]] = OpenAI.faults | {
        "bad_key": (401, "401", "Access denied due to invalid subscription key."),
        "unknown_model": (404, "DeploymentNotFound", "The API deployment does not exist."),
        "rate_limit": (429, "429", "Requests have exceeded the rate limit of your pricing tier."),
        "filter": (400, "content_filter", "The prompt triggered the content management policy."),
    }

    def __init__(self, limits: Limits) -> None:
        super().__init__(limits)
        self._meter(Window, "requests", limits.requests_per_minute, seconds=10)
        self._meter(Window, "tokens", limits.tokens_per_minute)

    def environment(self, origin: str, key: str) -> dict[str, str]:
        return {"AZURE_OPENAI_ENDPOINT": origin, "AZURE_OPENAI_API_KEY": key}

    def error_body(self, status: int, code: str | None, message: str) -> Json:
        if code == "429":
            return {"error": {"code": code, "message": message}}
        body = super().error_body(status, code, message)
        if code == "content_filter":
            body["error"]["innererror"] = {"code": "ResponsibleAIPolicyViolation"}
        return body

    def charges(self, call: Call) -> dict[str, int]:
        return {"requests": 1, "tokens": call.prompt_tokens + (call.cap or 0)}

    def _duration(self, seconds: float) -> str:
        return str(math.ceil(seconds))


class Anthropic(Provider):
    """The Messages API. Output is charged as it is really written, so a large cap is free."""

    chat_paths = ("/v1/messages",)
    key_header = "x-api-key"
    faults: ClassVar[dict[str, Fault]] = {
        "bad_key": (401, "authentication_error", "invalid x-api-key"),
        "unknown_model": (404, "not_found_error", "model: not found"),
        "billing": (402, "billing_error", "There is a problem with your billing details."),
        "no_credit": (400, "invalid_request_error", "Your credit balance is too low."),
        "spend_limit": (429, "rate_limit_error", "You have reached your spend limit."),
        "rate_limit": (429, "rate_limit_error", "This request would exceed your rate limit."),
        "too_large": (413, "request_too_large", "The request is too large."),
        "context": (400, "invalid_request_error", "prompt is too long"),
        "bad_request": (400, "invalid_request_error", "The request is not valid."),
        "overloaded": (529, "overloaded_error", "Overloaded"),
        "server_error": (500, "api_error", "Internal server error"),
    }
    _FIELDS = frozenset(
        "model messages max_tokens system stop_sequences stream metadata thinking output_config "  # noqa: SIM905
        "service_tier tools tool_choice cache_control".split()
    )
    _FIELDS_BY_VERSION: ClassVar[dict[str, frozenset[str]]] = {
        "2023-06-01": _FIELDS | {"temperature", "top_p", "top_k"},
        "2026-10-21": _FIELDS,
    }

    def __init__(self, limits: Limits) -> None:
        super().__init__(limits)
        self._meter(Bucket, "requests", limits.requests_per_minute)
        self._meter(Bucket, "input-tokens", limits.tokens_per_minute)
        self._meter(Bucket, "output-tokens", limits.output_tokens_per_minute)

    def environment(self, origin: str, key: str) -> dict[str, str]:
        return {"ANTHROPIC_BASE_URL": origin, "ANTHROPIC_API_KEY": key}

    def invalid(self, request: web.Request, body: Json) -> web.Response | None:
        fields = self._FIELDS_BY_VERSION.get(request.headers.get("anthropic-version", ""))
        if fields is None:
            return self.bad_request("anthropic-version: header is required")
        if "max_tokens" not in body:
            return self.bad_request("max_tokens: Field required")
        if extra := sorted(body.keys() - fields):
            return self.bad_request(f"{extra[0]}: Extra inputs are not permitted")
        if any(each["role"] not in ("user", "assistant") for each in body["messages"]):
            return self.bad_request("messages: Unexpected role. Use the top-level `system`.")
        return None

    def tool_fault(self, body: Json) -> str | None:
        for tool in body.get("tools", ()):
            if tool.keys() - {"description"} != {"name", "input_schema"}:
                return "tools.0: name and input_schema are required, and no extra inputs permitted"
            if not _NAME.fullmatch(tool["name"]) or tool["input_schema"].get("type") != "object":
                return "tools.0: the name or the type of input_schema is not valid"
        used: list[str] = []
        waiting: list[str] = []
        for message in body["messages"]:
            content = message["content"]
            blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
            if message.keys() != {"role", "content"}:
                return "messages: Extra inputs are not permitted"
            if not blocks or any(b["type"] == "text" and not b["text"].strip() for b in blocks):
                return "messages: text content blocks must be non-empty"
            results = [b["tool_use_id"] for b in blocks if b["type"] == "tool_result"]
            if sorted(results) != sorted(waiting):
                return "Each `tool_use` block must have a `tool_result` block in the next message."
            calls = [block for block in blocks if block["type"] == "tool_use"]
            if not all(_NAME.fullmatch(c["id"]) and isinstance(c["input"], dict) for c in calls):
                return "tool_use: id should match its pattern, and input should be a dictionary"
            used += (waiting := [call["id"] for call in calls])
        return "`tool_use` ids must be unique" if len(set(used)) < len(used) else None

    def write(self, call: Call, reply: Reply) -> Json:
        thinking = {"type": "thinking", "thinking": "Weighing it.", "signature": "simulated"}
        blocks = [thinking] if reply.thinking_tokens else []
        if reply.text:
            blocks.append({"type": "text", "text": reply.text})
        if made := reply.tool_call:
            use = {"type": "tool_use", "id": f"toolu_{uuid4().hex}", "name": made["name"]}
            blocks.append(use | {"input": made["arguments"]})
        return {
            "id": "msg_simulated",
            "type": "message",
            "role": "assistant",
            "model": call.model,
            "content": blocks,
            "stop_reason": "max_tokens" if reply.cut_off else "tool_use" if made else "end_turn",
            "stop_sequence": None,
            "usage": {
                "input_tokens": call.prompt_tokens,
                "output_tokens": reply.tokens,
                "cache_read_input_tokens": None,
                "cache_creation_input_tokens": None,
                "output_tokens_details": {"thinking_tokens": reply.thinking_tokens},
            },
        }

    def model(self, name: str) -> Json:
        created = "2026-01-01T00:00:00Z"
        return {"id": name, "type": "model", "display_name": name, "created_at": created}

    def error_body(self, status: int, code: str | None, message: str) -> Json:
        error: Json = {"type": code, "message": message}
        if (status, code, message) == self.faults["spend_limit"]:
            error["details"] = {"error_code": "enforced_spend_limit_reached"}
        return {"type": "error", "error": error, "request_id": "req_simulated"}

    def rejected(self, field: str) -> web.Response:
        return self.bad_request(f"`{field}` is deprecated for this model.")

    def charges(self, call: Call) -> dict[str, int]:
        return {"requests": 1, "input-tokens": call.prompt_tokens, "output-tokens": 1}

    def settle(self, reply: Reply) -> None:
        if output := self.meters.get("output-tokens"):
            output.charge(reply.tokens - 1)

    def headers(self) -> dict[str, str]:
        headers = {}
        for name, meter in self.meters.items():
            remaining = round(max(int(meter.remaining()), 0), 0 if name == "requests" else -3)
            reset = datetime.fromtimestamp(math.ceil(time.time() + meter.reset()), UTC)
            headers[f"anthropic-ratelimit-{name}-limit"] = str(meter.per_minute)
            headers[f"anthropic-ratelimit-{name}-remaining"] = str(remaining)
            headers[f"anthropic-ratelimit-{name}-reset"] = f"{reset:%Y-%m-%dT%H:%M:%SZ}"
        return headers


class Gemini(Provider):
    """Charges input tokens only, reports no limits, and puts the wait in the error's body."""

    tier_header = "x-gemini-service-tier"  # as its native API does
    faults: ClassVar[dict[str, Fault]] = {
        "bad_key": (400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key."),
        "unknown_model": (404, "NOT_FOUND", "The model is not found."),
        "no_credit": (429, "RESOURCE_EXHAUSTED", "Your prepayment credits are depleted."),
        "too_large": (400, "INVALID_ARGUMENT", "The input token count exceeds the maximum."),
        "context": (400, "INVALID_ARGUMENT", "The input token count exceeds the maximum."),
        "bad_request": (400, "INVALID_ARGUMENT", "Request contains an invalid argument."),
        "no_capacity": (503, "UNAVAILABLE", "The model is overloaded."),
        "overloaded": (503, "UNAVAILABLE", "The model is overloaded."),
        "server_error": (500, "INTERNAL", "An internal error has occurred."),
    }

    def __init__(self, limits: Limits) -> None:
        super().__init__(limits)
        self._meter(Bucket, "requests", limits.requests_per_minute)
        self._meter(Bucket, "tokens", limits.tokens_per_minute)

    def error(self, fault: str) -> web.Response:
        if fault == "daily_quota":  # it offers a short wait that will not help
            return self._over_quota("GenerateRequestsPerDayPerProjectPerModel", 45)
        return self.rate_limited(1) if fault == "rate_limit" else super().error(fault)

    def error_body(self, status: int, code: str | None, message: str) -> list[Json]:
        return [{"error": {"code": status, "message": message, "status": code}}]

    def rejected(self, field: str) -> web.Response:
        message = f'Invalid JSON payload received. Unknown name "{field}": Cannot find field.'
        return json_response(self.error_body(400, "INVALID_ARGUMENT", message), 400)

    def charges(self, call: Call) -> dict[str, int]:
        return {"requests": 1, "tokens": call.prompt_tokens}

    def rate_limited(self, wait: float, meter: str = "tokens") -> web.Response:
        if meter == "requests":
            return self._over_quota("GenerateRequestsPerMinutePerProjectPerModel", wait)
        return self._over_quota("GenerateContentInputTokensPerModelPerMinute", wait)

    def _over_quota(self, quota: str, wait: float) -> web.Response:
        body = self.error_body(429, "RESOURCE_EXHAUSTED", "You exceeded your current quota.")
        kind = "type.googleapis.com/google.rpc"
        body[0]["error"]["details"] = [
            {"@type": f"{kind}.QuotaFailure", "violations": [{"quotaId": quota}]},
            {"@type": f"{kind}.RetryInfo", "retryDelay": f"{math.ceil(wait)}s"},
        ]
        return json_response(body, 429)


class OpenRouter(Provider):
    """Passes an upstream limit through, here OpenAI's, without the headers that describe it."""

    faults: ClassVar[dict[str, Fault]] = {
        "bad_key": (401, None, "No auth credentials found"),
        "unknown_model": (404, None, "No endpoints found for this model."),
        "no_credit": (402, None, "Insufficient credits."),
        "in_flight_budget": (402, "openrouter_in_flight_budget", "Too much is in flight."),
        "daily_quota": (429, None, "Rate limit exceeded: free-models-per-day"),
        "rate_limit": (429, None, "The model is temporarily rate-limited upstream."),
        "no_capacity": (429, None, "Provider returned error"),
        "too_large": (400, None, "Request too large."),
        "context": (400, None, "This endpoint's maximum context length is exceeded."),
        "filter": (403, None, "The input was flagged by moderation."),
        "bad_request": (400, None, "The request is not valid."),
        "overloaded": (503, None, "No provider is available."),
        "server_error": (502, None, "Provider returned error"),
    }

    def __init__(self, limits: Limits) -> None:
        super().__init__(limits)
        self._meter(Bucket, "requests", limits.requests_per_minute)
        self._meter(Bucket, "tokens", limits.tokens_per_minute)

    def error(self, fault: str) -> web.Response:
        if fault == "error_in_200":
            return json_response(self.error_body(*self.faults["server_error"]))
        return super().error(fault)

    def error_body(self, status: int, code: str | None, message: str) -> Json:
        error: Json = {"code": status, "message": message}
        if status == 402 and code:
            error["metadata"] = {"limit_source": code}
        return {"error": error}


class DeepSeek(OpenAI):
    """Limits only how many requests run at once."""

    chat_paths = ("/v1/chat/completions", "/chat/completions")
    models_paths = ("/v1/models", "/models")
    writes_cache = False
    faults: ClassVar[dict[str, Fault]] = OpenAI.faults | {
        "bad_key": (401, "invalid_request_error", "Authentication Fails"),
        "unknown_model": (400, "invalid_request_error", "Model Not Exist"),
        "no_credit": (402, "invalid_request_error", "Insufficient Balance"),
    }

    def __init__(self, limits: Limits) -> None:
        super().__init__(Limits(concurrency=limits.concurrency))

    def error(self, fault: str) -> web.Response:
        if fault == "blank":  # the keep-alive lines of a request that never began
            return web.Response(text="\n\n\n", content_type="application/json")
        return super().error(fault)

    def admit(self, call: Call, in_flight: int) -> web.Response | None:
        full = self.limits.concurrency and in_flight >= self.limits.concurrency
        return self.error("rate_limit") if full else None


class Mistral(Provider):
    """Reached as NAME@URL. It gives thinking as a part of the content, and does not count it."""

    def write(self, call: Call, reply: Reply) -> Json:
        body = super().write(call, reply)
        del body["usage"]["completion_tokens_details"]
        if reply.thinking_tokens:
            thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Weighing it."}]}
            answer = [{"type": "text", "text": reply.text}] if reply.text else []
            body["choices"][0]["message"]["content"] = [thinking, *answer]
        return body


PROVIDERS: dict[str, type[Provider]] = {
    "vllm": Provider,
    "openai": OpenAI,
    "azure": Azure,
    "anthropic": Anthropic,
    "gemini": Gemini,
    "openrouter": OpenRouter,
    "deepseek": DeepSeek,
    "mistral": Mistral,
}


def _message_text(message: Json) -> str:
    """Only a message that calls a tool may have no content."""
    calls = [str(call["function"]) for call in message.get("tool_calls", ())]
    return _text(message["content"] or "" if calls else message["content"]) + "".join(calls)


def _text(content: str | list[Json]) -> str:
    if isinstance(content, str):
        return content
    keys = {"text": "text", "tool_use": "input", "tool_result": "content"}
    return "".join(str(part[keys[part.get("type", "text")]]) for part in content)
