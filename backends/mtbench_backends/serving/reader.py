"""Reads checkpoints with the user's --tokenizer and --chat-template, and finds adapters' bases."""

import threading
from pathlib import Path
from typing import Any

from mtbench_backends.activity import Activity
from mtbench_backends.errors import UsageError
from mtbench_backends.serving import hub
from mtbench_backends.serving.checkpoints import Checkpoint
from mtbench_backends.serving.contents import (
    Contents,
    adapter_config_in,
    has_tokenizer,
    read_contents,
    template_in,
)


class Reader:
    def __init__(self, activity: Activity) -> None:
        self._activity = activity
        self._bases: dict[tuple[str, str | None], Path | UsageError] = {}
        self._downloading = threading.Lock()

    def read(self, checkpoint: Checkpoint, *, judge: bool = False) -> Contents:
        """It blocks, and may download a base model."""
        folder = checkpoint.path
        try:
            if not folder.exists():
                raise UsageError(f"{folder} was deleted before it could be loaded.")
            if checkpoint.tokenizer and has_tokenizer(folder) and not judge:
                self._activity.tell("--tokenizer is used only for checkpoints that have none.")
            adapter = adapter_config_in(folder)
            base = folder if adapter is None else self._base_of(folder, adapter)
            places = filter(None, (folder, checkpoint.tokenizer, base))
            own = next(filter(None, map(template_in, places)), None)
            template = own if own and judge else checkpoint.template or own
            if own and template != own:
                self._activity.tell("--chat-template replaces the template in the checkpoints.")
            return read_contents(folder, base, adapter or {}, checkpoint.tokenizer, template)
        except OSError as error:
            raise UsageError(f"cannot read {error.filename or folder}: {error.strerror}") from None

    def _base_of(self, folder: Path, adapter: dict[str, Any]) -> Path:
        try:
            if not (name := adapter.get("base_model_name_or_path")):
                raise UsageError("none is named")
            # A relative path starts from wherever the trainer was run: here, or above its output.
            nearby = (start / name for start in (Path.cwd(), *folder.parents))
            found = {path.resolve() for path in nearby if (path / "config.json").exists()}
            if len(found) > 1:
                raise UsageError(f"{name} could be {' or '.join(sorted(map(str, found)))}")
            return found.pop() if found else self._download(name, adapter.get("revision"))
        except UsageError as error:
            raise UsageError(
                f"The base model of {folder} cannot be found ({error}). "
                "Correct base_model_name_or_path in its adapter_config.json."
            ) from None

    def _download(self, name: str, revision: str | None) -> Path:
        with self._downloading:
            if (name, revision) not in self._bases:
                try:
                    with self._activity.waiting_for(f"{name} from Hugging Face"):
                        self._bases[name, revision] = hub.folder_for(name, revision)
                except UsageError as error:
                    self._bases[name, revision] = error
        if isinstance(base := self._bases[name, revision], UsageError):
            raise base
        return base
