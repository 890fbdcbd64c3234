"""Stored answers are reused only when they are surely the server's own."""

import asyncio
import itertools
import json
import random
import signal

import pytest
from aiohttp import web

import mtbench
from benchmarks.simulator import Simulator
from tests.identity.quirks import BF16, Quirks, revision_in
from tests.lab import is_work, rows, work, write_benchmark

GREEDY = 4  # Of the lab's 16 answers.


def stored_answers(lab):
    return [row for row in rows(lab.out, "calls") if row["identity"].startswith("server:a#")]


def test_another_model_gets_its_own_answers(lab):
    lab.run(lab.model("a"))
    done = lab.run(lab.model("b"))
    assert lab.calls() == (32, 32)
    assert done.json["spending"]["b"]["cached"]["calls"] == 0


def test_new_weights_under_an_old_name_get_new_answers(lab):
    lab.server.quality = {"a": 8, "worse": 2}
    first = lab.run(lab.model()).models["a"]["score"]
    lab.server.weights["a"] = "worse"
    assert lab.run(lab.model()).models["a"]["score"] < first - 3
    assert lab.command("compare", lab.out, "a~1", "a").status == 1

    lab.server.weights["a"] = "a"
    lab.forget_requests()
    assert lab.run(lab.model()).models["a"]["score"] == first
    assert lab.calls() == (0, 0)
    assert lab.report().models["a"]["score"] == first


def test_the_address_is_no_part_of_the_identity(lab):
    lab.run(lab.model())
    with Simulator().running() as moved:
        assert lab.run(f"a@{moved.url}").status == 0
    assert not work(moved)


def test_a_server_that_is_gone_is_reported_as_down(lab):
    with Simulator().running() as gone:
        first = lab.run(f"a@{gone.url}")
    done = lab.run(f"a@{gone.url}", "--wait=0.2")
    (problem,) = done.json["problems"]
    assert done.status == 3
    assert "connect" in problem.partition(";")[0] and "cannot tell" not in problem
    trusted = lab.run(f"a@{gone.url}#{revision_in(done)}")
    assert (trusted.status, trusted.models["a"]["score"]) == (0, first.models["a"]["score"])


def make_doubtful(server, kind):
    server.simulator.logprobs = kind != "no logprobs"
    server.noise = BF16 * (kind == "noisy")


@pytest.mark.parametrize("kind", ["no logprobs", "noisy", "other rounding"])
def test_greedy_answers_that_repeat_let_the_rest_be_reused(lab, server, kind):
    make_doubtful(server, kind)
    first = lab.run(lab.model())
    server.rounding = kind == "other rounding"
    lab.forget_requests()
    again = lab.run(lab.model())
    assert (again.status, again.models["a"]["score"]) == (0, first.models["a"]["score"])
    assert lab.calls() == (GREEDY, 0)
    assert {body["temperature"] for body in work(lab.server)} == {0}

    lab.forget_requests()
    revision = "" if kind == "other rounding" else f"#{revision_in(again)}"
    assert lab.run(lab.model() + revision).status == 0
    assert lab.calls() == (0, 0)


@pytest.mark.parametrize("kind", ["steady", "no logprobs", "noisy"])
def test_a_checkpoint_ten_steps_later_answers_for_itself_and_only_once(lab, server, kind):
    make_doubtful(server, kind)
    lab.run(lab.model())
    server.steps = 10
    lab.forget_requests()
    assert lab.run(lab.model()).status == 0
    assert lab.calls() == (16, 16)
    assert sum(row["reply"]["text"].endswith("!") for row in stored_answers(lab)) == 16


def break_second_turns(lab, server):
    """As a wrong chat template would. First turns stay the same to the last bit."""

    async def intercept(request, body):
        if any(message["role"] == "assistant" for message in body["messages"]):
            garbled = [{"role": "user", "content": str(body["messages"])}]
            return await server(request, body | {"messages": garbled})
        return await server(request, body)

    lab.server.intercept = intercept


@pytest.mark.parametrize("kind", ["steady", "no logprobs", "noisy"])
def test_another_chat_template_answers_for_itself(lab, server, kind):
    make_doubtful(server, kind)
    lab.run(lab.model())
    break_second_turns(lab, server)
    assert lab.run(lab.model()).status == 0
    assert len(stored_answers(lab)) == 32
    assert "same weights" not in lab.command("compare", lab.out, "a~1", "a").err


@pytest.mark.parametrize("broken", [False, True])
def test_a_stored_probe_without_a_conversation_stands_while_later_turns_agree(lab, server, broken):
    lab.run(lab.model())
    for path in (lab.out / "revisions").rglob("*.jsonl"):
        lines = [json.loads(line) for line in path.read_text().splitlines()]
        lines = [row | {"probe": row["probe"][:3]} if "probe" in row else row for row in lines]
        path.write_text("".join(json.dumps(row) + "\n" for row in lines))
    if broken:
        break_second_turns(lab, server)
    assert lab.run(lab.model()).status == 0
    assert len(stored_answers(lab)) == (32 if broken else 16)
    lab.forget_requests()
    assert (lab.run(lab.model()).status, lab.calls()) == (0, (0, 0))


def test_a_server_that_rejects_the_probes_conversation_is_still_known(lab):
    lab.server.rejects = ["assistant"]
    lab.questions.write_text('{"question_id": 1, "turns": ["Describe 1."]}\n')
    assert lab.run(lab.model()).status == lab.run(lab.model()).status == 0
    assert lab.calls() == (1, 1)


def test_a_few_short_greedy_answers_do_not_vouch_for_the_sampled_ones(lab, server):
    def only_sampled_answers_differ(body):
        server.steps = 10 * (body["temperature"] > 0)

    lab.server.logprobs = False
    lab.run(lab.model(), "--max-tokens=8")
    server.before = only_sampled_answers_differ
    lab.run(lab.model(), "--max-tokens=8")
    assert len({row["identity"] for row in stored_answers(lab)}) == 2


def test_answers_that_never_repeat_finish_too_and_the_revision_reuses_them(lab, server):
    server.noise, server.wanders = BF16, True
    lab.run(lab.model())
    again = lab.run(lab.model())
    assert (again.status, lab.calls()) == (0, (32, 32))
    assert lab.run(f"{lab.model()}#{revision_in(again)}").status == 0
    assert lab.calls() == (32, 32)


def test_an_unfinished_run_on_a_noisy_server_prints_how_to_resume(lab, server, judge):
    server.noise, server.wanders = BF16, True
    judge.before = lambda body: setattr(lab.judge, "models", {"gone"} if is_work(body) else None)
    done = lab.run(lab.model())
    judge.before = lab.judge.models = None
    assert done.status != 0
    assert lab.run(f"{lab.model()}#{revision_in(done)}").status == 0
    assert len(work(lab.server)) == 16


def test_the_api_logs_how_to_resume_last_and_returns_it_as_a_notice(lab, server, judge, caplog):
    server.noise, server.wanders = BF16, True
    judge.before = lambda body: setattr(lab.judge, "models", {"gone"} if is_work(body) else None)
    with caplog.at_level("INFO", "mtbench"):
        report = mtbench.run(lab.model(), **lab.options)
    assert report.notices[-1].startswith("To resume and reuse every stored answer")
    assert caplog.messages == report.notices


@pytest.mark.parametrize("adapter", [False, True])
def test_one_process_with_one_weight_version_needs_no_other_proof(lab, adapter):
    said = {"version": "step-1", "started": "1.7e9"}

    @web.middleware
    async def routes(request, handler):
        listed = {"id": "a", "owned_by": "vllm", "parent": "base" if adapter else None}
        if request.path == "/metrics":
            return web.Response(text=f"process_start_time_seconds {said['started']}\n")
        about = {"data": [listed], "version": "0.36.0", "weight_version": said["version"]}
        return web.json_response(about) if request.method == "GET" else await handler(request)

    class Versioned(Simulator):
        def app(self):
            app = super().app()
            app.middlewares.append(routes)
            return app

    def asked():
        lab.forget_requests()
        return lab.run(lab.model(), judge=False).status, len(work(lab.server))

    with Versioned().running() as lab.server:
        server = Quirks(lab.server, noise=BF16, wanders=True)
        assert [asked(), asked()] == [(0, 16), (0, 16 if adapter else 0)]
        plan = next(row for row in rows(lab.out, "results") if row["kind"] == "plan")
        assert plan["origin"]["engine"] == "vLLM 0.36.0"
        if not adapter:
            said["started"] = "1.8e9"
            assert asked() == (0, 16)
            said["version"] = "step-2"
            server.before = lambda body: is_work(body) and said.update(version="step-3")
            assert asked() == (3, 16)


@pytest.mark.parametrize("role", ["model", "judge"])
@pytest.mark.parametrize("kind", ["steady", "no logprobs", "noisy"])
def test_replicas_with_other_weights_stop_the_run(lab, server, judge, kind, role):
    quirks, name = (server, "a") if role == "model" else (judge, "judge")
    make_doubtful(quirks, kind)
    replicas = itertools.cycle(["one", "other"])
    quirks.before = lambda body: quirks.simulator.weights.update({name: next(replicas)})
    done = lab.run(lab.model())
    assert done.status == 2
    assert "several models answer" in done.err
    assert not work(quirks.simulator)


def test_a_replica_that_joins_later_voids_the_run(lab, server):
    replicas = itertools.cycle(["a", "other"])
    server.before = lambda body: server.worked > 8 and lab.server.weights.update(a=next(replicas))
    done = lab.run(lab.model())
    assert (done.status, done.models["a"]["score"]) == (2, None)


def test_a_server_that_always_samples_is_not_taken_for_several(lab, server):
    lab.server.logprobs = False
    server.before = lambda body: lab.server.weights.update(a=str(server.luck.random()))
    assert [lab.run(lab.model()).status for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("steady", {"weights": {"a": "other"}}),
        ("noisy", {"weights": {"a": "other"}}),
        ("no logprobs", {"weights": {"a": "other"}}),
        ("steady", {"steps": 10}),
        ("no logprobs", {"named": "another-model"}),
    ],
)
def test_weights_swapped_in_mid_run_give_no_score_until_it_is_run_again(lab, server, kind, change):
    make_doubtful(server, kind)
    server.after(8, **change)
    done = lab.run(lab.model())
    assert (done.status, done.models["a"]["score"], done.models["a"]["state"]) == (3, None, "doubt")
    assert "#" not in done.err
    assert lab.report().models["a"]["score"] is None
    again = lab.run(lab.model())
    lab.out = lab.home / "fresh"
    assert (again.status, again.models["a"]["score"]) == (0, score_of(lab.run(lab.model())))


def score_of(done):
    return done.models["a"]["score"]


def test_noise_that_begins_in_mid_run_is_no_change(lab, server):
    server.after(8, noise=BF16)
    assert lab.run(lab.model()).status == 0


def test_a_swap_that_is_undone_voids_only_what_followed_the_last_good_probe(lab, server):
    write_benchmark(lab.questions.parent, count=50)
    server.after(50, weights={"a": "other"})
    server.after(90, weights={"a": "a"})
    assert lab.run(lab.model(), "--concurrency=1", judge=False).status == 3
    lab.server.weights["a"], server.before = "a", None
    lab.forget_requests()
    again = lab.run(lab.model())
    assert 50 <= len(work(lab.server)) <= 100 - 8
    lab.out = lab.home / "fresh"
    assert score_of(again) == score_of(lab.run(lab.model()))


def test_only_the_users_word_brings_void_answers_back(lab, server):
    server.after(8, rounding=1)
    assert lab.run(lab.model()).status == 3
    revision = stored_answers(lab)[0]["identity"].partition("#")[2]
    assert lab.run(f"{lab.model()}#{revision}").status == 0
    assert len(work(lab.server)) == 16


@pytest.mark.parametrize("swapped", [False, True])
def test_a_killed_runs_last_answers_are_confirmed_before_they_count(lab, server, swapped):
    async def stall(request, body):
        if server.worked == 10:
            process.send_signal(signal.SIGKILL)
            await asyncio.sleep(60)
        return await server(request, body)

    server.after(7, weights={"a": "other" if swapped else "a"})
    lab.server.intercept = stall
    process = lab.start(*lab.arguments(lab.model(), "--concurrency=1", judge=False))
    assert lab.finish(process).status == -signal.SIGKILL
    lab.server.intercept, lab.server.weights["a"] = server, "a"
    lab.forget_requests()
    resumed = lab.run(lab.model())
    assert swapped or len(work(lab.server)) <= 6 + 3
    texts = [row["reply"]["text"] for row in stored_answers(lab)]
    assert len(texts) > 16 if swapped else len(texts) == 16
    lab.out = lab.home / "fresh"
    assert score_of(resumed) == score_of(lab.run(lab.model()))


def test_a_killed_runs_answers_are_not_confirmed_by_weights_that_came_after_the_probe(lab, server):
    async def kill_at_last_probe(request, body):
        if server.worked == 16:
            process.send_signal(signal.SIGKILL)
            await asyncio.sleep(60)
        return await server(request, body)

    server.after(7, weights={"a": "other"})
    lab.server.intercept = kill_at_last_probe
    process = lab.start(*lab.arguments(lab.model(), "--concurrency=1", judge=False))
    assert lab.finish(process).status == -signal.SIGKILL
    lab.server.intercept, lab.server.weights["a"] = server, "a"
    server.before = lambda body: is_work(body) and lab.server.weights.update(a="other")
    resumed = lab.run(lab.model())
    assert (resumed.status, score_of(resumed)) == (3, None)


def test_after_a_lost_connection_new_weights_answer_nothing_under_the_old_name(lab):
    async def restart(request, body):
        if len(work(lab.server)) == 5 and is_work(body):
            lab.server.weights["a"] = "other"
            request.transport.abort()

    lab.server.intercept = restart
    done = lab.run(lab.model(), "--concurrency=1", judge=False)
    assert (done.status, done.models["a"]["state"]) == (3, "doubt")
    assert len(rows(lab.out, "calls")) == 4
    assert lab.run(lab.model()).status == 0


def test_a_provider_at_another_address_is_probed_as_a_candidate(lab, monkeypatch):
    with Simulator(provider="openai").running() as provider:
        for name, value in provider.environment.items():
            monkeypatch.setenv(name, value)
        lab.run("openai:a")
        provider.weights["a"] = "other"
        assert lab.run("openai:a").status == 0
        assert len(work(provider)) == 32
        lab.run("openai:a", "--judge=openai:a")
    assert rows(lab.out, "calls")[-1]["identity"] == "openai:a"  # The judge is none of those.


def test_the_gate_sees_the_same_weights_under_two_names(lab):
    lab.server.weights = {"base": "w", "nightly": "w"}
    assert (
        "base and nightly are the same model"
        in lab.run(lab.model("base"), lab.model("nightly")).err
    )
    done = lab.command("compare", lab.out, "base", "nightly")
    assert done.status == 2
    assert "same weights" in done.err


@pytest.mark.parametrize(
    ("kind", "named", "players"),
    [("steady", "", 1), ("no logprobs", "qwen3-8b", 1), ("no logprobs", "", 2), ("noisy", "", 2)],
)
def test_two_names_are_one_player_on_proof_and_never_on_doubt(lab, server, kind, named, players):
    make_doubtful(server, kind)
    lab.server.weights, server.named = {"one": "w", "two": "w"}, named
    lab.run(lab.model("one"), lab.model("two"), judge=False)
    plans = [row for row in rows(lab.out, "results") if row["kind"] == "plan"]
    assert len({plan.get("weights") or plan["identity"] for plan in plans}) == players


@pytest.mark.parametrize("logprobs", [True, False])
def test_a_server_that_ignores_the_name_is_found_out(lab, server, logprobs):
    lab.server.logprobs, server.named = logprobs, "qwen3-8b"
    server.before = lambda body: body.update(model="judge")
    lab.judge = lab.server
    done = lab.run(lab.model("base"), lab.model("tuned"))
    assert "tuned replies as qwen3-8b" in done.err
    assert "base and tuned are the same model" in done.err
    assert "The judge judge and tuned are the same model" in done.err


def test_the_gate_does_not_pass_on_the_previous_runs_result(lab):
    lab.run(lab.model("base"), lab.model("nightly"))
    gate = ["compare", lab.out, "--tolerance=9", "base"]
    lab.server.models = {"base"}
    assert lab.run(lab.model("nightly")).status == 2
    assert [lab.command(*gate, name).status for name in ("nightly", "nightly~0")] == [2, 0]
    lab.server.models = None
    lab.run(lab.model("nightly"))
    assert lab.command(*gate, "nightly").status == 0


def probing(logprobs):
    async def answer(request, body):
        if not body.get("logprobs"):
            return None
        choice = {"message": {"content": "<think>"}, "finish_reason": "length"}
        return web.json_response({"choices": [choice | {"logprobs": {"content": logprobs()}}]})

    return answer


def test_a_probe_that_is_sure_of_every_token_identifies_nothing(lab):
    lab.server.intercept = probing(lambda: [{"token": "<think>", "logprob": -0.001}])
    assert lab.run(lab.model()).status == 0
    lab.server.weights["a"] = "other"
    assert lab.run(lab.model()).status == 0
    assert len({row["identity"] for row in stored_answers(lab)}) == 2


@pytest.mark.parametrize("status", [400, 500, 200])
def test_a_server_that_chokes_on_logprobs_needs_no_flag(lab, status):
    async def choke(request, body):
        if status == 200 or not body.get("logprobs"):
            return await probing(lambda: [{"logprob": None}])(request, body)
        words = "Invalid request" if status == 400 else "logprobs is not supported"
        return web.json_response({"error": {"message": words}}, status=status)

    lab.server.intercept = lab.judge.intercept = choke
    assert lab.run(lab.model()).status == 0


def test_noise_from_our_own_other_calls_costs_no_answer(lab):
    """A real engine's logprobs shift with the batch. Here a judge and two models share one."""
    batch = []

    async def engine(request, body):
        others = [len(batch)]
        for peer in batch:
            peer[0] += 1
        batch.append(others)
        await asyncio.sleep(0.01 if body.get("logprobs") else 0.1)
        batch[:] = [peer for peer in batch if peer is not others]
        logprob = -2 - len(body["model"]) + bool(others[0]) * BF16 * random.random()
        return await probing(lambda: [{"logprob": logprob}])(request, body)

    lab.server.intercept, lab.judge = engine, lab.server
    assert [lab.run(lab.model("a"), lab.model("bb")).status for _ in range(2)] == [0, 0]
    assert sum(body["model"] != "judge" for body in work(lab.server)) == 32
    salts = [seen.body["cache_salt"] for seen in lab.server.requests if "logprobs" in seen.body]
    assert len(set(salts)) == len(salts)


@pytest.mark.parametrize("paid", [False, True])
def test_answers_do_not_wait_for_the_probe_of_a_judge_at_the_same_address(lab, paid):
    async def hold_its_probe_until_all_is_answered(request, body):
        while body["model"] == "judge" and "logprobs" in body and len(work(lab.server)) < 16:
            await asyncio.sleep(0.01)

    lab.server.intercept, lab.judge = hold_its_probe_until_all_is_answered, lab.server
    options = {"model": {"a": {"price": [1, 2]}}} if paid else {}
    assert mtbench.run(lab.model(), **lab.options, **options, timeout=20).complete


def test_a_dry_run_asks_nothing_again_and_writes_no_revision(lab):
    lab.server.logprobs = False
    lab.run(lab.model())
    before = sorted(lab.out.glob("revisions/**/*"))
    lab.forget_requests()
    assert lab.run(lab.model(), "--dry-run").status == 0
    assert (lab.calls(), sorted(lab.out.glob("revisions/**/*"))) == ((0, 0), before)


def test_a_run_reads_only_the_latest_revisions_and_still_knows_old_weights(lab):
    for night in range(20):
        lab.server.weights["a"] = f"night {night}"
        lab.run(lab.model(), "--limit=1", judge=False)
    with min(lab.out.glob("revisions/*/*/*.jsonl")).open("a") as oldest:
        oldest.write("damaged\n")
    lab.server.weights["a"] = "tonight"
    assert "unreadable" not in lab.run(lab.model(), "--limit=1", judge=False).err
    lab.server.weights["a"] = "night 0"
    lab.forget_requests()
    assert "unreadable" in lab.run(lab.model(), "--limit=1", judge=False).err
    assert lab.calls() == (0, 0)
