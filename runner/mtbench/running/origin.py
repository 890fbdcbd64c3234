"""Where a result came from, in words that hold no key or login."""

import json
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import MISSING, fields, replace
from itertools import chain
from pathlib import Path
from typing import Any

from mtbench.config import unchecked_options
from mtbench.running.model_names import ModelName
from mtbench.settings import GateSettings, RunSettings
from mtbench_backends.serving.secret_names import SECRET_NAME

# In JSON, an API key may have any name, and be known only by its long run of characters.
_LONG_RUN = re.compile(r"(?=[a-z]*\d)[a-z\d]{16}", re.IGNORECASE)
_MODEL_OPTIONS = ("models", "judge", "baseline", "references")


def source_of(name: ModelName) -> str:
    local = name.kind in ("answers", "checkpoint") and (
        Path(name.name).exists() or name.name.startswith((".", "/"))
    )
    return str(Path(name.name).resolve()) if local else _without_secrets(name.bare)


def command_of(settings: RunSettings) -> str:
    """The command that has these settings, whether flags, a config file or the API gave them."""
    return shlex.join(_words_of(settings, {}, {}, with_json=False))


def revisions_to_add(models: Collection[tuple[str, str, str]]) -> dict[str, str]:
    """From each model's label, source and #REV. A source that has several is named by label."""
    by_source: dict[str, set[str]] = defaultdict(set)
    for _, source, revision in models:
        by_source[source].add(revision)
    return {
        source if len(by_source[source]) == 1 else f"{label}={source}": revision
        for label, source, revision in models
        if revision
    }


def how_to_resume(
    settings: RunSettings, revisions: Mapping[str, str] = {}, *, cancelled: bool = False
) -> str:
    """It ends with the command on a line of its own, if that would work as it stands.

    `revisions` comes from `revisions_to_add`.
    """
    settings = replace(settings, cancel_batches=False) if cancelled else settings
    in_file = unchecked_options({"config": settings.config}) if settings.config else {}
    words = _words_of(settings, revisions, in_file, with_json=True)
    opening = "To resume" + (" and reuse every stored answer" if revisions else "")
    without = (
        "with --no-cancel-batches" if in_file.get("cancel_batches") else "without --cancel-batches"
    )
    same = f"the same command {without if cancelled else 'again'}"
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


def _words_of(
    settings: RunSettings,
    revisions: Mapping[str, str],
    in_file: Mapping[str, Any],
    *,
    with_json: bool,
) -> list[str]:
    """`in_file` is what its config file sets. "..." stands for a value that is not shown."""
    words = ["mtbench", settings.COMMAND]
    for field in sorted(fields(settings), key=lambda field: field.name not in ("models", "judge")):
        value = getattr(settings, field.name)
        if isinstance(settings, GateSettings) and field.name in ("baseline", "models"):
            both = [settings.baseline, settings.models[-1]] if settings.baseline else value
            value = both if field.name == "models" else None
        if field.name == "json":  # A stored command leaves it out, and the command line adds it.
            continue
        if field.default is MISSING or value in (None, (), []):  # `model` has no flag.
            continue
        # A flag wins over the file, so a default needs one where the file says otherwise.
        usual = value == field.default or isinstance(value, dict)
        if usual and value == in_file.get(field.name, field.default):
            continue
        if field.name in ("key_env", "judge_key_env") and value not in os.environ:
            value = "..."  # It may be the key itself, given by mistake.
        flag = [] if field.name == "models" else [f"--{field.name.replace('_', '-')}"]
        if value is True:
            words += flag
        elif value is False:
            words.append(f"--no-{flag[0][2:]}" if field.name == "cancel_batches" else "...")
        elif isinstance(value, dict) and with_json and _holds_no_secret(field.name, value):
            words += [*flag, json.dumps(value)]
        elif isinstance(value, dict) or (
            field.name.endswith("vllm_args") and _may_hold_secret(value)
        ):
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


def _holds_no_secret(option: str, value: dict[str, Any]) -> bool:
    if option == "judge_headers":  # Any that is written out may be a key.
        return all(each.startswith("$") and each[1:] in os.environ for each in value.values())
    text = json.dumps(value, default=lambda _: "secret")  # Only the API takes what JSON lacks.
    return not (_may_hold_secret(text) or _LONG_RUN.search(text))


def _may_hold_secret(text: str) -> bool:
    return "://" in text or bool(SECRET_NAME.search(text))


def _without_secrets(text: str) -> str:
    """A URL may hold a login, or a key in its query."""
    return re.sub(r"(?<=://)(?:.*@)?([^?#]*)[^#]*", r"\1", text, count=1)
