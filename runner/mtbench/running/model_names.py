"""How a model is written, `[LABEL=]MODEL[#REV]`, and which settings apply to that name."""

import glob
import re
from collections.abc import Collection
from difflib import get_close_matches
from os.path import expanduser, lexists
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from mtbench.config import model_table, setting_name
from mtbench.questions.logged import LOGGED
from mtbench.settings import CANDIDATES_OWN, ModelTable, Role, RunSettings
from mtbench_backends.activity import Activity
from mtbench_backends.errors import UsageError
from mtbench_backends.model.function import Function


class ModelName(Struct, frozen=True):
    kind: Literal["server", "provider", "answers", "checkpoint"]
    name: str  # The served name, or the path.
    where: str = ""  # The URL, or the provider.
    label: str = ""
    revision: str | None = None

    @property
    def default_label(self) -> str:
        if self.kind != "answers":
            return self.name
        from mtbench.formats.layout import label_of

        return label_of(Path(self.name))

    @property
    def bare(self) -> str:
        """As it was written, without its label and revision."""
        forms = {"server": "{name}@{where}", "provider": "{where}:{name}"}
        return forms.get(self.kind, "{name}").format(name=self.name, where=self.where)


def parse_name(text: str, providers: Collection[str]) -> ModelName:
    rest, label, revision = text.strip(), "", None
    if not rest.isprintable():
        raise UsageError("a model's name cannot hold control characters")
    # Sweeps name their folders "lr=1e-5", so whatever exists on disk is taken as it stands.
    if not _on_disk(rest.rpartition("#")[0]) and not _on_disk(rest):
        labelled = re.fullmatch(r"((?:(?!://)[^=@])+)=(.+)", rest)
        label, rest = (labelled[1].strip(), labelled[2].strip()) if labelled else ("", rest)
    if "#" in rest and not _on_disk(rest):
        rest, _, revision = rest.rpartition("#")
    if not rest or revision == "":
        raise UsageError(
            "a model is written as [LABEL=]MODEL[#REV], and one of those parts is empty"
        )

    if served := re.fullmatch(r"(.+?)@(https?://.+)", rest, re.IGNORECASE):
        return ModelName("server", served[1], served[2], label, revision)
    provider, _, name = rest.partition(":")
    if name and provider.lower() in providers:
        return ModelName("provider", name, provider.lower(), label, revision)
    if not _on_disk(rest):
        # A URL may hold a password, so it is not repeated.
        if "://" in rest or re.search(r"@.*[:/]", rest):
            raise UsageError("a server is written NAME@URL, such as ckpt@http://127.0.0.1:8000/v1")
        if name and re.fullmatch(r"[\w-]{2,}", provider):
            nearest = get_close_matches(provider.lower(), providers) or sorted(providers)
            raise UsageError(f"there is no provider {provider}; try {', '.join(nearest)}")
    kind: Literal["answers", "checkpoint"]
    is_file = rest.lower().endswith((".jsonl", ".json")) or (rest == LOGGED and not _on_disk(rest))
    kind = "answers" if is_file else "checkpoint"
    return ModelName(kind, expanduser(rest), "", label, revision)  # noqa: PTH111


def _on_disk(pattern: str) -> bool:
    path = expanduser(pattern)  # noqa: PTH111  (Path.expanduser raises on an unknown user)
    return lexists(path) or (glob.has_magic(path) and any(glob.iglob(path)))  # noqa: PTH207


class ModelTables:
    """Gives each model its `[model.NAME]` tables of the config file, merged with the options."""

    def __init__(self, settings: RunSettings) -> None:
        self._settings = settings
        self._used: set[str] = set()
        self._without_table: set[str] = set()  # Models' names, which a table may have misspelt.
        self._key_owners: dict[str, str] = {}  # By table.

    def of(self, model: ModelName | Function, role: Role, *labels: str) -> ModelTable:
        """The more specific name wins. An option wins over a table, unless it is for all models."""
        written = model if isinstance(model, ModelName) else None
        names = [written.name, written.bare] if written else []
        names += [model.label, *labels]
        present = [name for name in names if name in self._settings.model]
        self._used.update(present)
        if not present:
            self._without_table.update(names)
        values: dict[str, Any] = {}
        for name in present:
            table = {setting_name(key): value for key, value in self._settings.model[name].items()}
            if written and {"key_env", "headers"} & table.keys():
                self._refuse_shared_key(name, written)
            values |= table
        options = self._settings.shorthands(role)
        options = {n: v for n, v in options.items() if n not in values or n not in CANDIDATES_OWN}
        if role == "candidate" and not (written and written.kind == "server"):
            options.pop("key_env", None)  # One server's key must never reach a provider.
        if role != "candidate" and (own := {"system", "max_tokens", "temperature"} & values.keys()):
            raise UsageError(
                f"{names[0]}: {' or '.join(sorted(own))} can be set only for a model that is being "
                "evaluated"
            )
        return model_table(values | options, f"{names[0]}: ")

    def refuse_misspelt(self, activity: Activity) -> None:
        """Call when every model is known. A config file may serve several commands."""
        for unused in self._settings.model.keys() - self._used:
            problem = f"[model.{_without_url(unused)}] matches no model in this command"
            if nearest := get_close_matches(unused, sorted(self._without_table), n=1, cutoff=0.85):
                raise UsageError(f"{problem}; did you mean {_without_url(nearest[0])}?")
            activity.tell(problem)

    def _refuse_shared_key(self, table: str, name: ModelName) -> None:
        """A server and a provider may use one name, but must not see each other's key."""
        owner = name.where if name.kind == "provider" else "a server"
        if (first := self._key_owners.setdefault(table, owner)) != owner:
            raise UsageError(
                f"the API key or headers in [model.{table}] would be sent to both {first} and "
                f"{owner}; name the table by a label, or by the model's full name, such as"
                ' [model."openai:NAME"]'
            )


def largest_tensor_parallel(settings: RunSettings) -> int:
    """The most GPUs that one server may need, by the options and every table."""
    tables = (model_table(t, f"{_without_url(name)}: ") for name, t in settings.model.items())
    own = [settings.judge_tensor_parallel, *(table.tensor_parallel for table in tables)]
    return max([settings.tensor_parallel, *filter(None, own)])


def _without_url(name: str) -> str:
    """A URL may hold a password."""
    return f"{name.partition('@')[0]}@..." if "@" in name else name
