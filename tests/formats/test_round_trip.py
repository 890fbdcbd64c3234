"""Whatever `export` writes, `import` reads back as the same answers and verdicts."""

from random import Random

import pytest

import mtbench
from mtbench.folder.select import select
from mtbench.folder.store import RunFolder
from mtbench.grading.modes import MODES
from tests.formats.models import judge, model

ODD = ["", "ERROR", "$ERROR$", "The same", "The same", '= "é" \u2028\n\n$ERROR$\n', None]


def held(path):
    """All that an export should keep: whole conversations, and verdicts that were scored."""
    folder, answers, verdicts = RunFolder(path), {}, {}
    for result in select(folder):
        broken = {row.question for row in result.answers if not row.call}
        for row in result.answers:
            if row.question not in broken:
                text = folder.journal.read(row.call)[1].answer
                answers[result.label, result.plan.held_out, *row.item] = text
        for graded in result.gradings:
            about = result.label, graded.grading.opponent_label, graded.grading.protocol["mode"]
            for row in graded.verdicts:
                if row.state == "scored":
                    verdicts[*about, *row.item] = (round(row.value, 9), row.weight, row.orders)
    return answers, verdicts


def candidate(label, seed, oddness):
    def reply(asked, sample):
        luck = Random(f"{seed}{label}{asked}{sample}")
        odd = luck.random() < oddness and "0" not in asked  # Wholly equal models would be one.
        return luck.choice(ODD) if odd else f"{label} on {asked} ({sample})"

    return model(label, reply)


@pytest.mark.parametrize("seed", range(30))
def test_any_export_imports_again(seed, others, write, tmp_path):
    luck = Random(seed)
    exported = [mode for mode in MODES.values() if not mode.by_criteria]
    mode = exported[seed % len(exported)]
    benchmark = luck.choice(["mt-bench", "arena-hard-v0.1", "alpaca-eval-2.0"])
    options = {"benchmark": benchmark, "mode": mode.name, "samples": luck.choice([1, 1, 2])}
    own = luck.random() < 0.5 or (benchmark == "mt-bench" and mode.one_turn_only)
    if own:
        turns = 1 if mode.one_turn_only else luck.randint(1, 3)
        rows = [
            {
                "id": name,
                "turns": [f"Turn {t + 1} of {name}?" for t in range(turns)],
                "held_out": n > 2,
            }
            for n, name in enumerate([0, "07", "b", "é 10", 10**23, 5])
        ]
        options["questions"] = str(write("own.jsonl", rows))
    elif benchmark == "mt-bench" or luck.random() < 0.3:
        options["limit"] = 3
    if mode.players == 2 and (own or benchmark == "mt-bench"):
        options |= luck.choice([{"all_pairs": True}, {"baseline": "b"}])
    models = [candidate(label, seed, luck.choice([0, 0.5, 1])) for label in "abc"]
    grader = judge(mode.name, failing=luck.choice([0, 0.2, 0.2, 1]))
    for held_out in luck.choice([[False], [True], [False, True]]) if own else [False]:
        mtbench.run(
            models,
            judge=grader,
            out=tmp_path / "run",
            data_dir=others,
            held_out=held_out,
            **options,
        )
    files = mtbench.export(tmp_path / "run", tmp_path / "export").files
    named = luck.choice([files, tmp_path / "export"])
    mtbench.import_files(named, tmp_path / "again", data_dir=others)
    (answers, verdicts), again = held(tmp_path / "run"), held(tmp_path / "again")
    assert answers
    assert again[0] == answers
    assert again[1] == verdicts


@pytest.mark.parametrize("mode", ["pairwise", "five-way", "preference"])
@pytest.mark.parametrize("opponent", [{"baseline": "b"}, {"all_pairs": True}])
def test_the_baseline_stays_the_baseline(mode, opponent, others, write, tmp_path):
    def figures(report):
        rates = {label: each.benchmark_win_rate for label, each in report.models.items()}
        return report.groups[0].baseline, rates

    questions = write("own.jsonl", [{"id": n, "question": f"What is {n}?"} for n in range(4)])
    before = mtbench.run(
        [candidate(label, 0, 0) for label in "ab"],
        judge=judge(mode),
        benchmark="arena-hard-v0.1",
        mode=mode,
        questions=str(questions),
        out=tmp_path / "run",
        data_dir=others,
        **opponent,
    )
    mtbench.export(tmp_path / "run", tmp_path / "export")
    mtbench.import_files(tmp_path / "export", tmp_path / "again", data_dir=others)
    assert before.groups[0].baseline == opponent.get("baseline", "")
    assert figures(mtbench.report(tmp_path / "again")) == figures(before)


def test_one_benchmark_never_replaces_the_export_of_another(others, tmp_path):
    names, run, to = ["mt-bench", "arena-hard-v0.1"], tmp_path / "run", tmp_path / "export"
    mtbench.run([candidate("a", 0, 0)], benchmark=names, limit=2, out=run, data_dir=others)
    mtbench.export(run, to)
    before = (to / "model_answer/a.jsonl").read_bytes()
    with pytest.raises(mtbench.UsageError, match="holds an export of mt-bench"):
        mtbench.export(run, to, benchmark=names[1])
    assert (to / "model_answer/a.jsonl").read_bytes() == before
