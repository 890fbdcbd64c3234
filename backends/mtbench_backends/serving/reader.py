"""Reads checkpoints with the user's --tokenizer and --chat-template, and finds adapters' bases."""

import threading
from pathlib import Path

from mtbench_backends.activity import Activity
from mtbench_backends.errors import UsageError
from mtbench_backends.serving import hub
from mtbench_backends.serving.checkpoints import Checkpoint
from mtbench_backends.serving.contents import Contents, has_tokenizer, read_contents


class Reader:
    def __init__(self, activity: Activity) -> None:
        self._activity = activity
        self._bases: dict[tuple[str, str | None], Path | UsageError] = {}
        self._downloading = threading.Lock()

    def read(self, checkpoint: Checkpoint, *, judge: bool = False) -> Contents:
        """It blocks, and may download a base model."""
        folder = checkpoint.path

        def choose_template(own: str | None) -> str | None:
            if own and (judge or checkpoint.template in (None, own)):
                return own
            if own:
                self._activity.tell("--chat-template replaces the template in the checkpoints.")
            return checkpoint.template

        def find_base(name: str, revision: str | None) -> Path:
            # A relative path starts from wherever the trainer was run: here, or above its output.
            nearby = (start / name for start in (Path.cwd(), *folder.parents))
            found = {path.resolve() for path in nearby if (path / "config.json").exists()}
            if len(found) > 1:
                raise UsageError(f"{name} could be {' or '.join(sorted(map(str, found)))}")
            return found.pop() if found else self._download(name, revision)

        try:
            if not folder.exists():
                raise UsageError(f"{folder} was deleted before it could be loaded.")
            if checkpoint.tokenizer and has_tokenizer(folder) and not judge:
                self._activity.tell("--tokenizer is used only for checkpoints that have none.")
            return read_contents(
                folder,
                spare_tokenizer=checkpoint.tokenizer,
                choose_template=choose_template,
                find_base=find_base,
            )
        except OSError as error:
            raise UsageError(f"cannot read {error.filename or folder}: {error.strerror}") from None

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
