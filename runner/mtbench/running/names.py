"""How a model is written: `[LABEL=]MODEL[#REV]`."""

import glob
import re
from collections.abc import Collection
from difflib import get_close_matches
from os.path import expanduser, lexists
from pathlib import Path
from typing import Literal

from msgspec import Struct

from mtbench_backends.errors import UsageError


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
        raise UsageError("a model is written as [LABEL=]MODEL[#REV], and a part is missing")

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
    kind = "answers" if rest.lower().endswith((".jsonl", ".json")) else "checkpoint"
    return ModelName(kind, expanduser(rest), "", label, revision)  # noqa: PTH111


def _on_disk(pattern: str) -> bool:
    path = expanduser(pattern)  # noqa: PTH111  (Path.expanduser raises on an unknown user)
    return lexists(path) or (glob.has_magic(path) and any(glob.iglob(path)))  # noqa: PTH207
