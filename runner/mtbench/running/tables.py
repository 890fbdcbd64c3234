"""Which `[model.NAME]` tables of the config file, and which options, apply to a model."""

from collections.abc import Callable
from difflib import get_close_matches
from typing import Any

from mtbench.config import model_table, proper_name
from mtbench.running.names import ModelName
from mtbench.settings import CANDIDATES_OWN, ModelTable, Role, RunSettings
from mtbench_backends.errors import UsageError
from mtbench_backends.model.function import Function


class Tables:
    def __init__(self, settings: RunSettings) -> None:
        self._settings = settings
        self._used: set[str] = set()
        self._without_table: list[str] = []  # Models' names, which a table may have misspelt.
        self._key_owners: dict[str, str] = {}  # By table.

    def of(self, model: ModelName | Function, role: Role, *labels: str) -> ModelTable:
        """The more specific name wins. An option wins over a table, unless it is for all models."""
        written = model if isinstance(model, ModelName) else None
        names = [written.name, written.bare] if written else []
        names += [model.label, *labels]
        present = [name for name in names if name in self._settings.model]
        self._used.update(present)
        if not present:
            self._without_table += names
        values: dict[str, Any] = {}
        for name in present:
            table = {proper_name(key): value for key, value in self._settings.model[name].items()}
            if written and {"key_env", "headers"} & table.keys():
                self._refuse_shared_key(name, written)
            values |= table
        options = self._settings.shorthands(role)
        options = {n: v for n, v in options.items() if n not in values or n not in CANDIDATES_OWN}
        if role == "candidate" and not (written and written.kind == "server"):
            options.pop("key_env", None)  # One server's key must never reach a provider.
        if role != "candidate" and (own := {"system", "max_tokens", "temperature"} & values.keys()):
            raise UsageError(f"{names[0]}: only a candidate takes {' or '.join(sorted(own))}")
        return model_table(values | options, f"{names[0]}: ")

    def refuse_misspelt(self, tell: Callable[[str], None]) -> None:
        """Call when every model is known. A config file may serve several commands."""
        for unused in self._settings.model.keys() - self._used:
            problem = f"[model.{_without_url(unused)}] names no model of this command"
            if nearest := get_close_matches(unused, self._without_table, n=1, cutoff=0.85):
                raise UsageError(f"{problem}; did you mean {_without_url(nearest[0])}?")
            tell(problem)

    def _refuse_shared_key(self, table: str, name: ModelName) -> None:
        """A server and a provider may use one name, but must not see each other's key."""
        owner = name.where if name.kind == "provider" else "a server"
        if (first := self._key_owners.setdefault(table, owner)) != owner:
            raise UsageError(
                f"the key or headers of [model.{table}] would go to both {first} and {owner}; "
                'name the table by a label, or in full, such as [model."openai:NAME"]'
            )


def _without_url(name: str) -> str:
    """A URL may hold a password."""
    return f"{name.partition('@')[0]}@..." if "@" in name else name
