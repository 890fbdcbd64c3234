"""One rule says whether two results are the same weights, wherever that matters."""

import pytest
from msgspec.structs import replace

from mtbench.folder.comparing import find_both, refuse_replaced, same_model_in
from mtbench.folder.records import add_plan
from mtbench.folder.rows import same_model, same_weights
from mtbench.folder.select import find
from mtbench_backends.errors import UsageError
from tests.reports.runs import QUESTIONS, Run

# Two plans' identities and fingerprints, and whether they are the same weights.
CASES = pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        (("a", ""), ("a", ""), True),
        (("a", ""), ("a", "print"), True),
        (("a", "print"), ("b", "print"), True),
        (("a", ""), ("b", "a"), True),  # An alias with no logprobs takes its twin's identity.
        (("a", ""), ("b", ""), False),
        (("a", "print"), ("b", "other"), False),
    ],
)


def plan_of(run, weights, label="model", settings=None, **benchmark):
    identity, fingerprint = weights
    asked = replace(run.benchmark, **benchmark)
    return add_plan(run.folder, asked, label, identity, weights=fingerprint, settings=settings)


@CASES
def test_an_identity_or_a_fingerprint_shows_it_whatever_was_asked(tmp_path, one, other, same):
    run = Run(tmp_path)
    a, b = plan_of(run, one), plan_of(run, other, "other", questions=QUESTIONS[:4])
    assert same_weights(a, b) == same_weights(b, a) == same
    assert same_model(a, b) == same_model_in(run.folder, a, b) == same
    prompted = plan_of(run, other, "prompted", {"system": "Be brief."})
    assert (same_weights(a, prompted), same_model(a, prompted)) == (same, False)


@CASES
def test_a_trial_takes_the_label_unless_its_identity_is_the_same(tmp_path, one, other, same):
    run = Run(tmp_path)
    whole, trial = plan_of(run, one), plan_of(run, other, questions=QUESTIONS[:4], trial=True)
    # Equal probes are not enough, since a close checkpoint may have them too.
    assert find(run.folder, "model")[1].plan == (whole if one[0] == other[0] else trial)
    plan_of(run, ("new", ""), "new", questions=QUESTIONS[:4], trial=True)
    (_, baseline), _ = find_both(run.folder, "model", "new", None, False, None)
    assert baseline.plan == trial


@CASES
def test_only_a_trial_of_the_same_identity_stands_in_for_a_result(tmp_path, one, other, same):
    run = Run(tmp_path)
    trial, whole = plan_of(run, other, questions=QUESTIONS[:4], trial=True), plan_of(run, one)
    plan_of(run, ("new", ""), "new", questions=QUESTIONS[:4], trial=True)
    (_, baseline), _ = find_both(run.folder, "model", "new", None, False, None)
    assert baseline.plan == (trial if one[0] == other[0] else whole)


@CASES
def test_only_other_weights_on_another_benchmark_replace_a_result(tmp_path, one, other, same):
    run = Run(tmp_path)
    plan_of(run, one)
    plan_of(run, other, name="arena-hard-v2.0")
    refuse_replaced(*find(run.folder, "model~0"))
    if same:
        refuse_replaced(*find(run.folder, "model"))
    else:
        with pytest.raises(UsageError, match=r"has newer weights.*write model~0"):
            refuse_replaced(*find(run.folder, "model"))
