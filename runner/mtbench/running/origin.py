"""Where a result came from, in words that hold no key or login."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import MISSING, fields
from pathlib import Path

from mtbench.running.names import ModelName
from mtbench.settings import GateSettings, RunSettings

_SECRET = re.compile(r"key|token\b|secret|password|://", re.IGNORECASE)
_MODEL_OPTIONS = ("models", "judge", "baseline", "references")


def source_of(name: ModelName) -> str:
    local = name.kind in ("answers", "checkpoint") and (
        Path(name.name).exists() or name.name.startswith((".", "/"))
    )
    return str(Path(name.name).resolve()) if local else _without_secrets(name.bare)


def command_of(settings: RunSettings, revisions: Mapping[str, str] = {}) -> str:
    """The command that has these settings, whether flags, a config file or the API gave them.

    `revisions` has a #REV to add to some models, by their source.
    """
    words = ["mtbench", settings.COMMAND]
    for field in sorted(fields(settings), key=lambda field: field.name not in ("models", "judge")):
        value = getattr(settings, field.name)
        if isinstance(settings, GateSettings) and field.name in ("baseline", "models"):
            value = [settings.baseline, settings.models[-1]] if field.name == "models" else None
        if field.default is MISSING or value == field.default or value in (None, (), []):
            continue
        if field.name in ("key_env", "judge_key_env") and value not in os.environ:
            value = "..."  # It may be the key itself, given by mistake.
        flag = [] if field.name == "models" else [f"--{field.name.replace('_', '-')}"]
        if value is True:
            words += flag
        elif field.name == "model":  # It has no flag, and stands in the config file.
            continue
        elif isinstance(value, dict) or (field.name == "vllm_args" and _SECRET.search(value)):
            words += [*flag, "..."]
        elif field.name == "judge_price":
            words += [*flag, *map(str, value)]
        else:
            for each in value if isinstance(value, list | tuple) else [value]:
                text = str(getattr(each, "label", each))
                text = _without_secrets(text) if field.name in _MODEL_OPTIONS else text
                bare = text if text in revisions else text.partition("=")[2]
                if bare in revisions and field.name != "judge":
                    text += f"#{revisions[bare]}"
                words += [*flag, text]
    return shlex.join(words)


def how_to_resume(settings: RunSettings, revisions: Mapping[str, str]) -> str:
    """A command is given only if it would work as it stands."""
    command, opening = command_of(settings, revisions), "To resume and reuse every stored answer"
    written = [str(each) for each in (*settings.models, *settings.judges, settings.baseline)]
    if "..." in shlex.split(command) or any(text != _without_secrets(text) for text in written):
        additions = ", ".join(f"#{rev} to {source}" for source, rev in revisions.items())
        return f"{opening}, run the same command, and add {additions}"
    return f"{opening}, run: {command}"


def _without_secrets(text: str) -> str:
    """A URL may hold a login, or a key in its query."""
    return re.sub(r"(?<=://)(?:.*@)?([^?#]*)[^#]*", r"\1", text, count=1)
