"""What a checkpoint's chat template says about its thinking and its tool calls."""

import json
import re
import time
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from mtbench_backends.markers import TEMPLATE_MARKERS, Markers
from mtbench_backends.raw_calls import CALL_MARKERS, split_calls
from mtbench_backends.serving.contents import read_json

# These must show in a reply's text, since no parser may be there to see their tokens.
_VISIBLE_MARKERS = {
    text for each in TEMPLATE_MARKERS if each.begins_inside or not each.parser for text in each[:2]
} | set(CALL_MARKERS)
# By reasoning parser, vLLM's parser for the calls of the same model, which we cannot read as text.
CALL_PARSERS = {"gemma4": "gemma4", "openai_gptoss": "openai", "seed_oss": "seed_oss"}


class TemplateThinking(NamedTuple):
    markers: Markers | None = None
    # The prompt ends inside the thinking, so a reply only closes it. None if we cannot tell.
    opened: bool | None = False
    closed: bool = False  # The prompt ends after an empty thinking, which turns it off.
    switched_on: bool = False

    @property
    def possible(self) -> bool:
        return bool(self.markers) and not self.closed

    @property
    def certain(self) -> bool:
        return self.opened or (self.possible and self.switched_on)

    def parser(self, support_files: list[Path]) -> str | None:
        """The reasoning parser to start vLLM with."""
        markers = self.markers
        if not (markers and markers.parser) or (markers.begins_inside and not self.opened):
            return None
        if not markers.begins_inside:
            return markers.parser
        # vLLM would not start with this parser unless its markers are tokens.
        added = _tokenizer_files(support_files).get("tokenizer.json", {}).get("added_tokens", [])
        return markers.parser if set(markers[:2]) <= {each["content"] for each in added} else None


def thinking_in(template: str, variables: dict[str, Any]) -> TemplateThinking:
    """`variables` are those that the engine will give the template."""
    markers = next(
        (m for m in TEMPLATE_MARKERS if m.opening in template or m.closing in template), None
    )
    if markers is None:
        return TemplateThinking()
    prompt = _prompt(template, json.dumps(variables, default=str)).rstrip()
    return TemplateThinking(
        markers,
        opened=prompt.endswith(markers.opening) if prompt else None,
        closed=prompt.endswith(markers.closing),
        switched_on=markers.parser == "openai_gptoss"
        or ("enable_thinking" in template and variables.get("enable_thinking") is not False),
    )


def has_readable_calls(template: str) -> bool:
    """Whether we can read back a call as the template writes it, which is how its model will."""
    name, asked = "take_note", {"role": "user", "content": "Note this."}
    schema = {"type": "object", "properties": {"text": {"type": "string", "description": "A"}}}
    function = {"name": name, "description": "Takes a note.", "parameters": schema}
    tools = [{"type": "function", "function": function}]
    made = {"name": name, "arguments": {"text": "this"}}
    call = {"id": "call00001", "type": "function", "function": made}
    said = {"role": "assistant", "content": "", "tool_calls": [call]}
    prompt = _prompt(template, json.dumps({"messages": [asked], "tools": tools}))
    both = {"messages": [asked, said], "tools": tools, "add_generation_prompt": False}
    whole = _prompt(template, json.dumps(both))
    written = whole.removeprefix(prompt).rpartition(asked["content"])[2]
    if name not in written:  # Some only tell the model how to call, as SmolLM3's does.
        return any(marker in template for marker in CALL_MARKERS)
    return split_calls(written, tools)[1] == [{"name": name, "arguments": '{"text": "this"}'}]


def has_response_template(support_files: list[Path]) -> bool:
    """With one, `transformers serve` parses the model's replies."""
    config = _tokenizer_files([f for f in support_files if f.name == "tokenizer_config.json"])
    return any(each.get("response_template") for each in config.values())


def tokenizer_with_visible_markers(support_files: list[Path]) -> dict[str, str]:
    """Texts to replace tokenizer files that call a marker special, which hides it from replies."""
    changed = {}
    for name, content in _tokenizer_files(support_files).items():
        tokens = [
            *content.get("added_tokens", ()),
            *content.get("added_tokens_decoder", {}).values(),
        ]
        hidden = [
            token
            for token in tokens
            if token.get("special") and token["content"] in _VISIBLE_MARKERS
        ]
        for token in hidden:
            token["special"] = False
        for key in ("additional_special_tokens", "extra_special_tokens"):
            if isinstance(listed := content.get(key), list):
                hidden += [token for token in listed if _text_of(token) in _VISIBLE_MARKERS]
                content[key] = [
                    token for token in listed if _text_of(token) not in _VISIBLE_MARKERS
                ]
        if hidden:
            changed[name] = json.dumps(content)
    return changed


def _text_of(token: Any) -> Any:
    return token.get("content") if isinstance(token, dict) else token


def _tokenizer_files(support_files: list[Path]) -> dict[str, dict[str, Any]]:
    names = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")
    return {file.name: read_json(file) for file in support_files if file.name in names}


@lru_cache(maxsize=16)  # A run's checkpoints share one template, which is slow to compile.
def _prompt(template: str, variables: str) -> str:
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    jinja = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    jinja.filters["tojson"] = lambda value, **options: json.dumps(value)
    given = {
        "messages": [{"role": "user", "content": "Hello"}],
        "add_generation_prompt": True,
        "tools": None,
        "strftime_now": time.strftime,
        **dict.fromkeys(("bos_token", "eos_token", "pad_token"), ""),
    }
    # Transformers' own tag only marks the text to train on.
    source = re.sub(r"(\{%[-+]?\s*(?:end)?)generation\b", r"\1with", template)
    try:
        return jinja.from_string(source).render(given | json.loads(variables))
    except Exception:  # A template can raise anything, and the engine will say what is wrong.
        return ""
