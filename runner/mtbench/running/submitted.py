"""The answers whose verdicts are in batches, for servers that cannot show their weights.

Asked again, such a server words some answers differently. Each run would then submit new
judgments in place of collecting the last ones, so the run that collects keeps the stored answers.
"""

import time

from mtbench.folder.records import add_mark
from mtbench.folder.store import RunFolder

# Several rounds of batches fit into this. After it, the run is taken to have been abandoned.
_LONGEST = 7 * 86_400


def submitted_revision(folder: RunFolder, label: str, source: str) -> str:
    """The #REV of the answers, or "" if this label has none that wait."""
    mark = folder.standing(_target(label, source))
    return mark.reason if mark and time.time() - mark.at < _LONGEST else ""


def record_submitted(folder: RunFolder, label: str, source: str, revision: str) -> None:
    """With "" once none wait."""
    add_mark(folder, _target(label, source), "doubt" if revision else "clear", revision)


def _target(label: str, source: str) -> str:
    return f"submitted:{label}={source}"
