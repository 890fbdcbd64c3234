"""All that older result rows need: format 1's answers have no text hash, and until release 0.4.0
a grading did not say whether a gate had opened it.

The journal's old formats are in `mtbench_backends.store.migrations`.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from mtbench.folder.rows import Answer, GateRun, Grading, text_hash


def has_text_hash(row: Answer) -> bool:
    return bool(row.text)


def text_key(row: Answer) -> object:
    """Equal for equal answers. Without a hash, the counts of length and Markdown must do."""
    return row.text if has_text_hash(row) else row.style


def matches_text(row: Answer, answers: list[str]) -> bool:
    """Whether the row was made from these answers. Without a hash, only the length can tell."""
    if has_text_hash(row):
        return row.text == text_hash(answers)
    return row.style[0] == len(answers[-1])


def in_stored_format(row: Answer, stored: Answer | None) -> Answer:
    """An answer that was stored without a hash gets none, or its verdicts would stop matching."""
    unchanged = stored and (stored.call, stored.style) == (row.call, row.style)
    return replace(row, text="") if stored and unchanged and not has_text_hash(stored) else row


def as_gated(grading: Grading, gate_runs: Iterable[GateRun]) -> Grading:
    """`gate_runs` are those of its label."""
    if (
        grading.baseline
        and grading.version.startswith(("0.1.", "0.2.", "0.3."))
        and any(
            (run.plan, run.baseline, run.judge)
            == (grading.plan, grading.opponent_label, grading.judge)
            for run in gate_runs
        )
    ):
        return replace(grading, gated_candidate=grading.plan)
    return grading
