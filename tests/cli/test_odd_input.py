"""Odd settings and surroundings give a plain message or a result, and never a traceback."""

import os
import resource
from functools import partial

import pytest

import mtbench
from tests.lab import reply


@pytest.mark.parametrize(
    "line",
    [
        'out = "a\\u0000b"',
        'system = "a\0b"',
        "judge_extra = { a = " + "[" * 400 + "]" * 400 + " }",
        "max_cost = " + "9" * 5000,
        "limit = 0",
        "gpu_hour_price = " + "9" * 400,
    ],
    ids=range(6),
)
def test_odd_values_in_a_config_file(lab, line):
    (lab.home / "odd.toml").write_text(line)
    done = lab.command("run", lab.model(), "--config=odd.toml", "--questions", lab.questions)
    assert done.status == 2


@pytest.mark.parametrize(
    "extra", ['{"a": ' + "9" * 24 + "}", '{"a":' * 3000 + "1" + "}" * 3000], ids=["huge", "deep"]
)
def test_extra_fields_that_no_request_can_hold_are_refused(lab, extra):
    done = lab.run(lab.model(), f"--judge-extra={extra}")
    assert (done.status, "extra" in done.err, lab.calls()) == (2, True, (0, 0))


@pytest.mark.parametrize("descriptor", [1, 2])
def test_a_closed_stream(lab, descriptor):
    assert lab.run(lab.model(), preexec_fn=partial(os.close, descriptor)).status == 0
    assert lab.report().models["a"]["judged"] == 16


def test_a_model_that_stops_with_status_2_leaves_the_others_scores_on_show(lab):
    lab.server.models = {"a"}
    done = lab.command(*(w for w in lab.arguments(lab.model("a"), lab.model("b")) if w != "--json"))
    assert done.status == 2
    assert "16 of 16" in done.out and "Error: b:" in done.out


def test_a_full_disk_leaves_the_last_good_page(lab):
    lab.run(lab.model())
    page = lab.home / "page.html"
    mtbench.report(lab.out, html=page)
    good = page.read_bytes()
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (5000, 5000))
    done = lab.command("report", lab.out, "--html", page, preexec_fn=limit)
    assert (done.status, page.read_bytes()) == (2, good)


def test_endless_blank_lines_are_counted_and_not_shown(lab):
    async def endless(request, body):
        return reply("Hm." + "\n" * 400_000 + "Done.") if "Describe 1." in str(body) else None

    lab.server.intercept = endless
    lab.run(lab.model(), "--limit=1", "--max-tokens=100000")
    shown = lab.command("show", lab.out, 1).out
    assert "[399,999 blank lines]" in shown and len(shown) < 20_000
