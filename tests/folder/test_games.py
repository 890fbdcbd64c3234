"""Which answers meet, where two models have different numbers of samples."""

from itertools import product

import pytest
from msgspec.structs import replace

from mtbench.folder.records import add_grading, add_plan, answer_row
from mtbench.folder.rows import Verdict, games_of_sample, sample_in_game
from mtbench.folder.select import find
from mtbench.formats.blind import coded_answers, judged_in
from mtbench.statistics.controlled import controlled_win_rates
from mtbench.statistics.measures import answer_pairs
from mtbench.statistics.pairwise import styles_of
from mtbench_backends.calls import Reply, Request
from tests.grading.games import styled_games
from tests.reports.runs import QUESTIONS, Run

QUESTION = replace(QUESTIONS[0], turns=["Only one turn?"])


def answered(run, label, samples, given=None):
    """Each answer is one character longer than its sample's number."""
    plan = add_plan(run.folder, run.benchmark, label, label, samples=samples)
    for sample in range(samples if given is None else given):
        text = label[0] * (sample + 1)
        call = run.folder.journal.write(text, label, Request([], 0, 1), Reply(text))
        run.folder.add(answer_row(plan, QUESTION, [text], sample, call))
    return plan


def test_a_sample_knows_exactly_the_games_that_it_plays():
    for samples, games in product(range(1, 6), repeat=2):
        for sample in range(samples):
            played = [game for game in range(games) if sample_in_game(game, samples) == sample]
            assert games_of_sample(sample, samples, games) == played


@pytest.mark.parametrize(
    ("samples", "met"), [(1, [0, 0, 0, 0]), (2, [0, 1, 0, 0]), (4, [0, 1, 2, 3])]
)
def test_the_judge_the_statistics_and_the_sheet_see_the_same_answers(tmp_path, samples, met):
    run = Run(tmp_path, [QUESTION])
    folder, base, new = run.folder, answered(run, "base", samples), answered(run, "new", 4)
    grading = add_grading(folder, run.benchmark, new, "judge", "judge", opponent=base)
    row = {"v": 2, "grading": grading.id, "question": "q0", "category": "writing", "turn": 1}
    for sample in range(4):
        folder.add(Verdict(**row, sample=sample, state="scored", winner="model"))
    baseline, result = (find(folder, label)[1] for label in ("base", "new"))
    (pair,), by_plan = result.pairs, {plan.id: coded_answers(folder, plan) for plan in (base, new)}

    assert [folder.answer_in(base.id, "q0", 1, sample).sample for sample in range(4)] == met
    assert [game.answers[1].sample for game in result.attempted_games(pair)] == met
    assert [theirs.sample for theirs, _ in answer_pairs(baseline, result)] == met
    assert [theirs[0] - 1 for _, theirs in styles_of(result, pair)] == met
    assert [judged_in(folder, by_plan, grading, v)[1].answer.sample for v in pair.verdicts] == met
    from_other_side = sorted(baseline.attempted_games(baseline.pairs[0]), key=lambda g: g.item)
    assert [game.answers[0].sample for game in from_other_side] == met


def test_a_sample_that_is_still_to_come_has_no_stand_in(tmp_path):
    run = Run(tmp_path, [QUESTION])
    assert run.folder.answer_in(answered(run, "base", 2, given=1).id, "q0", 1, 1) is None


def test_one_sample_plays_every_game_of_a_controlled_win_rate_on_either_side(tmp_path):
    def with_second_sample(rows):
        return rows + [replace(row, sample=1) for row in rows]

    def figure(*rows):
        arena = replace(Run(tmp_path).benchmark, name="arena-hard-v2.0")
        return controlled_win_rates(arena, {"model": rows})["model"].value

    verdicts, ours, theirs = styled_games(0, 40)["plain"]
    verdicts += [replace(row, sample=1, winner="model", share=None) for row in verdicts]
    both = figure(verdicts, with_second_sample(ours), with_second_sample(theirs))
    assert figure(verdicts, with_second_sample(ours), theirs) == both
    assert figure(verdicts, ours, with_second_sample(theirs)) == both
