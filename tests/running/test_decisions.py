"""Pairs, --best, held-out questions and cascades: other ways through the same two loops."""

import json

from aiohttp import web

from tests.lab import is_work, reply, work, write_benchmark


def test_a_baseline_is_played_in_both_orders(lab):
    lab.server.quality = {"base": 5, "good": 9.5, "bad": 1}
    done = lab.run(lab.model("good"), lab.model("bad"), "--baseline", lab.model("base"))
    assert (done.status, lab.calls()) == (0, (48, 64))
    assert done.models["good"]["win_rate"] > 0.8 > 0.2 > done.models["bad"]["win_rate"]
    assert done.models["good"]["score"] is None

    lab.forget_requests()
    names = ["bad", "base", "good"]
    assert lab.run(*map(lab.model, names), "--all-pairs").models["good"]["games_expected"] == 32
    assert lab.calls() == (0, 32)


def test_orders_that_disagree_are_a_tie(lab):
    async def always_first(request, body):
        return reply("[[A]]") if is_work(body) else None

    lab.judge.intercept = always_first
    model = lab.run(lab.model("a"), lab.model("b"), "--baseline=b").models["a"]
    assert [model[name] for name in ("wins", "ties", "losses", "order_flips")] == [0, 16, 0, 16]


def test_several_verdicts_are_not_guessed_at(lab):
    async def ambiguous(request, body):
        return reply("[[B]] beats [[A]].") if is_work(body) and len(body["messages"]) == 2 else None

    lab.judge.intercept = ambiguous
    done = lab.run(lab.model("a"), "--baseline", lab.model("b"))
    assert (done.status, done.models["a"]["asked_again"], lab.calls()[1]) == (0, 16, 64)


def test_a_stored_label_is_a_baseline_with_no_server(lab):
    lab.run(lab.model("old"), judge=False)
    lab.server.models = {"new"}
    assert lab.run(lab.model("new"), "--baseline=old").status == 0
    assert lab.run(lab.model("new"), "--baseline=old", "--limit=3").status == 0
    write_benchmark(lab.home / "bench", count=9)
    other_questions = lab.run(lab.model("new"), "--baseline=old")
    assert other_questions.status == 2
    assert "questions" in other_questions.err


def test_best_drops_the_weak_and_a_plain_run_completes_them(lab):
    write_benchmark(lab.questions.parent, count=80)
    lab.server.quality = {"a": 2, "b": 3, "c": 8.5, "d": 2.5}
    models = [lab.model(name) for name in "abcd"]
    race = lab.run(*models, "--best=1")
    assert race.status == 0
    assert [m["state"] for m in race.models.values()] == ["dropped"] * 2 + ["complete", "dropped"]
    spent = lab.calls()
    assert spent[1] < 400
    assert lab.run(*models, "--best=1").models == race.models
    assert lab.calls() == spent
    assert {model["judged"] for model in lab.run(*models).models.values()} == {160}
    assert lab.calls() == (640, 640)


def test_held_out_questions_run_when_asked_and_are_reported_apart(lab):
    questions = [json.loads(line) for line in lab.questions.read_text().splitlines()]
    lines = [json.dumps(q | {"held_out": q["question_id"] > 6}) for q in questions]
    lab.questions.write_text("\n".join(lines))
    lab.run(lab.model())
    assert lab.calls() == (12, 12)
    assert lab.run(lab.model(), "--held-out").status == 0
    report = lab.report().json
    assert (report["models"]["a"]["judged"], report["held_out"]["a"]["judged"]) == (12, 4)
    assert "Describe 7." in lab.command("show", lab.out, 7, "a").out


def cope(lab, threshold):
    (lab.home / "cope.toml").write_text(
        f'[model.cope]\nsmall = "{lab.model("small")}"\nlarge = "{lab.model("large")}"\n'
        f"thresholds = [{threshold}, {threshold}]\n"
    )
    return lab.run("cope", "--config=cope.toml")


def test_a_tighter_cascade_costs_more_and_reuses_its_calls(lab):
    loose, middle, tight = (cope(lab, threshold).models["cope"] for threshold in (9, 1.2, 1))
    assert loose["stages"]["small"]["share"] == tight["stages"]["large"]["share"] == 1
    assert len(middle["stages"]) == 3
    calls = [model["cost"]["calls"] for model in (loose, middle, tight)]
    assert 32 == calls[0] < calls[1] < calls[2] == 80
    bodies = [json.dumps(body) for body in work(lab.server)]
    assert len(set(bodies)) == len(bodies)

    lab.forget_requests()
    assert lab.run(lab.model("large")).models["large"]["score"] == tight["score"]
    assert lab.calls() == (0, 0)
    assert "guideline" in lab.command("show", lab.out, 1, "cope", "--full").out


def test_a_cascade_without_logprobs_says_so(lab):
    lab.server.logprobs = False
    done = cope(lab, 2)
    assert (done.status, done.models["cope"]["score"]) == (2, None)
    assert "logprobs" in done.err


def test_best_finishes_after_an_outage(lab):
    async def outage(request, body):
        return web.Response(status=402) if len(work(lab.judge)) > 30 else None

    write_benchmark(lab.questions.parent, count=80)
    lab.server.quality = {"a": 2, "b": 8.5}
    lab.judge.intercept = outage
    arguments = lab.model("a"), lab.model("b"), "--best=1"
    assert lab.run(*arguments).status == 3
    lab.judge.intercept = None
    done = lab.run(*arguments)
    assert (done.status, done.models["a"]["state"]) == (0, "dropped")


def test_an_opponent_whose_label_has_moved_on_is_named(lab):
    lab.run(lab.model("a"), "--baseline", lab.model("base"))
    lab.server.weights["base"] = "newer"
    lab.run(lab.model("base"), judge=False)
    assert "against base~1" in lab.command("report", lab.out).out
