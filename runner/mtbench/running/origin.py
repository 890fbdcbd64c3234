"""Where a result came from, in words that hold no key or login."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import MISSING, fields, replace
from itertools import chain
from pathlib import Path

from mtbench.running.names import ModelName
from mtbench.settings import GateSettings, RunSettings

TO_RESUME = "To resume"
_SECRET = re.compile(r"key|token\b|secret|password|://", re.IGNORECASE)
_MODEL_OPTIONS = ("models", "judge", "baseline", "references")


def source_of(name: ModelName) -> str:
    local = name.kind in ("answers", "checkpoint") and (
        Path(name.name).exists() or name.name.startswith((".", "/"))
    )
    return str(Path(name.name).resolve()) if local else _without_secrets(name.bare)


def command_of(settings: RunSettings) -> str:
    """The command that has these settings, whether flags, a config file or the API gave them."""
    return shlex.join(_words_of(settings, {}))


def how_to_resume(
    settings: RunSettings, revisions: Mapping[str, str] = {}, *, cancelled: bool = False
) -> str:
    """It ends with the command on a line of its own, if that would work as it stands.

    `revisions` has a #REV to add to some models, by their source.
    """
    words = _words_of(replace(settings, cancel_batches=False) if cancelled else settings, revisions)
    opening = TO_RESUME + (" and reuse every stored answer" if revisions else "")
    same = "the same command" + (" without --cancel-batches" if cancelled else " again")
    command = shlex.join(words)
    # A cascade's parts stand in the config file, where no argument reaches them.
    has_revisions = all(f"#{revision}" in command for revision in revisions.values())
    if _can_be_typed(settings) and has_revisions and "..." not in words and command.isprintable():
        return f"{opening}, run{'' if revisions else f' {same}'}:\n{command}"
    additions = ", ".join(f"#{revision} to {source}" for source, revision in revisions.items())
    return f"{opening}, run {same}" + (f", and add {additions}" if revisions else ".")


def _can_be_typed(settings: RunSettings) -> bool:
    """Whether its command needs no secret, and nothing that only the API takes."""
    values = [getattr(settings, field.name) for field in fields(settings)]
    for each in chain.from_iterable(v if isinstance(v, list | tuple) else [v] for v in values):
        if callable(each) or hasattr(each, "label"):  # A function.
            return False
        if isinstance(each, str) and each != _without_secrets(each):
            return False
    return bool(settings.config or not settings.model)


def _words_of(settings: RunSettings, revisions: Mapping[str, str]) -> list[str]:
    words = ["mtbench", settings.COMMAND]
    for field in sorted(fields(settings), key=lambda field: field.name not in ("models", "judge")):
        value = getattr(settings, field.name)
        if isinstance(settings, GateSettings) and field.name in ("baseline", "models"):
            both = [settings.baseline or settings.models[0], settings.models[-1]]
            value = both if field.name == "models" else None
        if field.name == "json":  # The API never sees it, so the command line adds it.
            continue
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
                words += [f"{flag[0]}={text}"] if flag and text.startswith("-") else [*flag, text]
    return words


def _without_secrets(text: str) -> str:
    """A URL may hold a login, or a key in its query."""
    return re.sub(r"(?<=://)(?:.*@)?([^?#]*)[^#]*", r"\1", text, count=1)
