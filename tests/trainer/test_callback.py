import importlib.util
import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mtbench
from benchmarks.serving.machine import weights_in
from benchmarks.simulator import Simulator, writing
from tests.identity.quirks import BF16, Quirks
from tests.lab import about, work, write_benchmark
from tests.serving.using import flags

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "docs" / "examples" / "trainer_callback.py"
WORST, GOOD, BEST = sorted((f"weights-{n}" for n in range(31)), key=writing.default_quality)[::15]
FAILS, HANGS = "too-large", "never-ready"
KEEP_BEST = {"metric_for_best_model": "mtbench_score", "save_total_limit": 1}
LOAD_BEST = KEEP_BEST | {"eval_strategy": "steps", "load_best_model_at_end": True}

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not importlib.util.find_spec("transformers"), reason="needs the local extra"
    ),
]


@pytest.fixture
def make(tmp_path, lab, machine):
    """A real Trainer with our callback, on a simulated machine."""
    from mtbench.trainer import MTBenchCallback
    from tests.trainer.training import trainer_of

    def make(weights=(GOOD,), arguments=None, **options):
        trainer = trainer_of(tmp_path / "run", weights, **arguments or {})
        trainer.add_callback(MTBenchCallback(trainer, **lab.options | options))
        return trainer

    return make


def scores(trainer, metric="eval_mtbench_score"):
    return {row["step"]: row[metric] for row in trainer.state.log_history if metric in row}


def kept(folder):
    return [weights_in(checkpoint) for checkpoint in sorted(folder.glob("checkpoint-*"))]


def before_step(trainer, step, act):
    from transformers import TrainerCallback

    class Acting(TrainerCallback):
        def on_step_begin(self, args, state, control, **more):
            if state.global_step + 1 == step:
                act()

    trainer.add_callback(Acting())


@pytest.mark.engine
def test_a_real_training_run_is_scored_as_it_saves(tmp_path):
    with Simulator().running() as judge:
        (tmp_path / "mtbench.toml").write_text(f"""
            judge = "judge@{judge.url}"
            questions = "{write_benchmark(tmp_path, count=2)}"
            references = "none"
            engine = "transformers"
            max_tokens = 8
        """)
        command = [sys.executable, EXAMPLE, "tiny", "mtbench.toml"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    models = list(mtbench.report(tmp_path / "tiny" / "mtbench").models.values())
    assert [(model.step, model.judged) for model in models] == [(1, 4), (2, 4)]
    assert models[0].identity != models[1].identity
    (events,) = (tmp_path / "tiny").glob("runs/*")  # The trainer's own tracker.
    logged = EventAccumulator(str(events)).Reload().Scalars("eval/mtbench_score")
    assert [(each.step, each.value) for each in logged] == [(m.step, m.score) for m in models]
    best = max(models, key=lambda model: model.score)
    assert [path.name for path in tmp_path.glob("tiny/checkpoint-*")] == [f"checkpoint-{best.step}"]


@pytest.mark.parametrize(
    ("used", "visible", "options", "taken", "shares"),
    [
        ([40_000], None, {}, "0", True),
        ([40_000] * 4, "2,3", {}, "2", True),
        ([40_000] * 2, None, {"tensor_parallel": 2}, "0,1", True),
        ([40_000] * 2, None, {"gpus": "1"}, "1", True),
        ([40_000, 0], None, {}, "1", False),
    ],
)
def test_the_trainers_gpu_is_shared_unless_one_is_idle(
    make, machine, monkeypatch, used, visible, options, taken, shares
):
    machine.set_memory_used(used)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    (trainer := make(**options)).train()
    assert list(scores(trainer)) == [1]
    assert [start["gpus"] for start in machine.events("start")] == [taken]
    assert ("--gpu-memory-utilization" in flags(machine)) == shares


@pytest.mark.parametrize(
    ("used", "arguments", "cause"),
    [(80_000, {}, "GPU 0 is busy"), (40_000, {"use_cpu": True}, "too few idle GPUs")],
)
def test_a_full_gpu_or_another_jobs_is_left_alone(make, machine, caplog, used, arguments, cause):
    machine.set_memory_used([used])
    (trainer := make(arguments=arguments)).train()
    assert (scores(trainer), machine.events("start")) == ({}, [])
    assert "No score for step 1" in caplog.text and cause in caplog.text


def test_training_goes_on_only_when_the_servers_memory_is_free(make, machine):
    machine.set_memory_used([40_000])
    machine.behave(release_seconds=3)
    make().train()
    assert machine.events("start")
    assert ", 40000, " in subprocess.check_output(["nvidia-smi"], text=True)


def test_a_large_judge_shares_as_many_of_the_trainers_gpus_as_it_needs(make, machine, tmp_path):
    from benchmarks.serving.machine import save_checkpoint

    machine.set_memory_used([40_000] * 4)
    judge = save_checkpoint(tmp_path / "large", "judge")
    (trainer := make(judge=judge, judge_tensor_parallel=4)).train()
    assert list(scores(trainer)) == [1]
    assert [start["gpus"] for start in machine.events("start")] == ["0", "0,1,2,3"]


def test_a_misspelt_judge_is_refused_at_once(make, lab):
    lab.judge.models = {"judge"}
    with pytest.raises(mtbench.UsageError, match="cannot judge with jugde"):
        make(judge=[lab.options["judge"], f"jugde@{lab.judge.url}"])
    with pytest.raises(mtbench.UsageError, match="no provider opnai; try openai"):
        make(judge="opnai:gpt-6.1-terra")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"questions": "nope.jsonl"}, "nope.jsonl"),
        ({"references": "nope.jsonl"}, "nope.jsonl"),
        ({"judge_prompts": "nope.jsonl"}, "nope.jsonl"),
        ({"baseline": "opnai:gpt"}, "no provider opnai"),
        ({"mode": "pairwise"}, "needs an opponent"),
        ({"all_pairs": True}, "at least two models"),
        ({"best": 1}, "at least two models"),
        ({"cancel_batches": True}, "does not take `cancel_batches`"),
        ({"gpus": "7"}, "7 is not among the visible GPUs"),
        ({"tensor_parallel": 8}, "needs more GPUs"),
        ({"chat_template": "nope.jinja"}, "nope.jinja"),
        ({"tokenizer": "./nope"}, "no such folder"),
        ({"engine": "transformers", "vllm_args": "--seed 1"}, "need --engine vllm"),
    ],
)
def test_an_option_that_would_fail_every_step_is_refused(make, lab, machine, options, cause):
    machine.set_memory_used([40_000])
    with pytest.raises(mtbench.UsageError, match=cause):
        make(**options)
    assert (lab.calls(), lab.out.exists()) == ((0, 0), False)


def test_a_baseline_may_be_a_stored_label(make, lab):
    mtbench.run(lab.model(GOOD), **lab.options | {"judge": None})
    (trainer := make([BEST], baseline=GOOD)).train()
    assert list(scores(trainer, "eval_mtbench_win_rate")) == [1]


@pytest.mark.parametrize("option", ["baseline", "tokenizer", "questions"])
def test_a_failed_download_only_warns(make, monkeypatch, tmp_path, caplog, option):
    from mtbench_backends.errors import Unavailable

    def fail(*names):
        raise Unavailable("no network")

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("mtbench.questions.download._download", fail)
    value = None if option == "questions" else "someone/model"
    make(data_dir=tmp_path / "data", **{option: value})
    assert "the options could not be checked" in caplog.text


def test_a_name_that_the_hub_does_not_know_is_refused(make, monkeypatch):
    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(404)
            self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        with pytest.raises(mtbench.UsageError, match="did not supply it"):
            make(baseline="someone/modle")
        hub.shutdown()


def test_a_mistyped_path_is_no_failed_download(make, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(mtbench.UsageError, match="bench/nope is not a folder"):
        make(baseline="bench/nope")


@pytest.mark.parametrize("options", [{"wait": 0}, {}])
def test_a_judge_that_is_down_at_first_only_warns(make, monkeypatch, caplog, options):
    monkeypatch.setattr("mtbench.trainer.checking._CHECK_SECONDS", 1)
    with (judge := Simulator(judge=True)).running():
        pass
    trainer = make(judge=f"judge@{judge.url}", **options)
    assert "the judge could not be checked" in caplog.text
    with judge.running():
        trainer.train()
    assert list(scores(trainer)) == [1]


@pytest.mark.parametrize(
    "options",
    [
        {"batch": True},
        {"submit_only": True},
        {"half_price": True, "judge": "anthropic:claude-sonnet-5-6"},
        {"half_price": True, "baseline": "anthropic:claude-sonnet-5-6"},
    ],
)
def test_batches_are_refused(make, monkeypatch, options):
    with Simulator(provider="anthropic").running() as provider:
        for name, value in provider.environment.items():
            monkeypatch.setenv(name, value)
        with pytest.raises(mtbench.UsageError, match="cannot wait for a batch"):
            make(**options)
    assert provider.requests == []


def test_the_flex_tier_is_no_batch(make, monkeypatch):
    with Simulator(provider="openai", judge=True).running() as provider:
        for name, value in provider.environment.items():
            monkeypatch.setenv(name, value)
        (trainer := make(half_price=True, judge="openai:gpt-6.1-terra")).train()
    assert scores(trainer) and provider.stats.flex


@pytest.mark.parametrize(
    ("arguments", "left", "loaded"),
    [
        (KEEP_BEST, [BEST], WORST),
        (LOAD_BEST, [BEST], BEST),
        (LOAD_BEST | {"save_total_limit": 2}, [BEST, WORST], BEST),
    ],
)
def test_the_checkpoint_with_the_best_score_is_kept(make, tmp_path, arguments, left, loaded):
    (trainer := make([GOOD, BEST, GOOD, WORST], arguments)).train()
    assert (kept(tmp_path / "run"), trainer.model.weights) == (left, loaded)
    assert trainer.state.best_metric == max(scores(trainer).values())
    saved = json.loads((tmp_path / "run/checkpoint-2/trainer_state.json").read_text())
    assert saved["best_model_checkpoint"] == str(tmp_path / "run/checkpoint-2")
    assert "eval_mtbench_score" not in trainer.evaluate()


def test_a_win_rate_can_choose_the_best(make, lab, tmp_path):
    arguments = LOAD_BEST | {"metric_for_best_model": "eval_mtbench_win_rate"}
    make([WORST, BEST, WORST], arguments, baseline=lab.model(GOOD)).train()
    assert kept(tmp_path / "run") == [BEST]


@pytest.mark.parametrize("others", [0, 9])
def test_the_best_is_chosen_by_one_judge(make, lab, tmp_path, others):
    """A run leaves the other labels to the former judge once there are more than eight."""
    for number in range(others):
        mtbench.run(f"m{number}={lab.model(GOOD)}", **lab.options)
    quirks, trainer = Quirks(lab.judge), make([BEST, GOOD, WORST], KEEP_BEST)
    before_step(trainer, 2, lambda: vars(quirks).update(leniency=4, named="judge-v2"))
    trainer.train()
    assert kept(tmp_path / "run") == [BEST]
    report = mtbench.report(lab.out, only="run/*")
    assert scores(trainer) == {model.step: model.score for model in report.models.values()}
    assert trainer.state.best_metric == scores(trainer)[1]


def test_the_best_is_chosen_on_one_set_of_questions(make, lab, tmp_path):
    make([WORST], KEEP_BEST).train()
    trainer = make([WORST, GOOD], KEEP_BEST, limit=2)
    trainer.train(resume_from_checkpoint=True)
    trials = mtbench.run([tmp_path / "run/checkpoint-2", lab.model(WORST)], limit=2, **lab.options)
    assert scores(trainer) == {model.step or 1: model.score for model in trials.models.values()}


def test_a_best_that_the_new_judge_cannot_score_is_never_deleted(make, lab, tmp_path, caplog):
    quirks, trainer = Quirks(lab.judge), make([BEST, GOOD, FAILS, FAILS, WORST], KEEP_BEST)

    of_best = []

    async def new_judge(request, body):
        return lab.judge.error("context") if body in of_best else await quirks(request, body)

    def change():
        of_best.extend(work(lab.judge))
        quirks.named, lab.judge.intercept = "judge-v2", new_judge

    before_step(trainer, 2, change)
    trainer.train()
    assert (kept(tmp_path / "run"), kept(tmp_path / "run/_former_best")) == ([GOOD], [BEST])
    assert f"kept in {tmp_path}/run/_former_best/checkpoint-1" in caplog.text


def test_a_baseline_that_answers_afresh_costs_no_second_evaluation(make, lab, tmp_path):
    Quirks(lab.server, noise=BF16, wanders=True)
    arguments = KEEP_BEST | {"metric_for_best_model": "mtbench_win_rate"}
    make([BEST, WORST], arguments, baseline=lab.model(GOOD)).train()
    assert (kept(tmp_path / "run"), len(work(lab.server))) == ([BEST], 2 * 16)


@pytest.mark.parametrize(("overflowing", "scored"), [([2], [1, 2]), ([2, 3, 4], [])])
def test_items_that_cannot_be_scored_are_named(make, lab, tmp_path, caplog, overflowing, scored):
    async def too_long(request, body):
        return lab.judge.error("context") if any(about(body, n) for n in overflowing) else None

    lab.judge.intercept = too_long
    (trainer := make([BEST, WORST], KEEP_BEST)).train()
    assert list(scores(trainer)) == scored
    assert kept(tmp_path / "run") == [BEST if scored else WORST]
    assert "question/turn 2/1, 2/2" in caplog.text and "context" in caplog.text


def test_the_trainers_own_metric_still_chooses(make, tmp_path):
    make([BEST, WORST], LOAD_BEST | {"metric_for_best_model": "loss"}).train()
    assert kept(tmp_path / "run") == [WORST]


def test_a_failed_evaluation_is_no_score_and_loses_no_weights(make, tmp_path, caplog):
    failing = [f"{FAILS} {n}" for n in range(3)]
    arguments = LOAD_BEST | {"save_total_limit": 2}
    (trainer := make([failing[0], GOOD, *failing[1:], WORST], arguments)).train()
    assert (list(scores(trainer)), trainer.model.weights) == ([2, 5], GOOD)
    assert kept(tmp_path / "run") == [GOOD, WORST]
    assert kept(tmp_path / "run/_unscored") == failing[1:]
    assert not list(tmp_path.glob("run/_unscored/*/optimizer.pt"))
    assert f"kept in {tmp_path}/run/_unscored/checkpoint-4" in caplog.text


def test_a_job_that_was_killed_while_scoring_its_best_keeps_it(make, tmp_path):
    from transformers import TrainerCallback

    class KilledAtStepTwo(TrainerCallback):
        def on_save(self, args, state, control, **more):
            if state.global_step == 2:
                raise SystemExit

    killed = make(weights := [GOOD, BEST, WORST, WORST], LOAD_BEST)
    killed.callback_handler.callbacks.insert(0, KilledAtStepTwo())
    with pytest.raises(SystemExit):
        killed.train()
    (trainer := make(weights, LOAD_BEST)).train(resume_from_checkpoint=True)
    assert (list(scores(trainer)), kept(tmp_path / "run")) == ([1, 2, 3, 4], [BEST])


@pytest.mark.parametrize(
    ("metric", "advice"),
    [
        ("mtbench_scor", "score"),
        ("mt-bench_score", "score"),
        ("mtbench_win_rate", "score"),
        ("mtbench_category/writting", "category/writing"),
        ("mtbench_turn_3", "turn_[12]"),
        ("mtbench_check/exact", "score"),
        ("arena-hard-v2.0_win_rate", "score"),
        ("mtbench_controlled_win_rate", "style_controlled_rating"),
    ],
)
def test_a_metric_that_will_never_be_measured_is_refused(make, lab, metric, advice):
    options = {"baseline": lab.model(GOOD)} if "controlled" in metric else {}
    with pytest.raises(mtbench.UsageError, match=f"try eval_mtbench_{advice}"):
        make(arguments={"metric_for_best_model": metric}, **options)


@pytest.mark.parametrize("name", ["category/sums", "turn_1", "check/exact", "check/all"])
def test_a_part_of_the_score_can_choose_the_best(make, lab, name):
    row = {"question_id": 1, "category": "sums", "turns": ["Describe 1."], "exact": "2"}
    lab.questions.write_text(json.dumps(row))
    (trainer := make(arguments={"metric_for_best_model": f"mtbench_{name}"})).train()
    assert trainer.state.best_global_step == 1


@pytest.mark.parametrize(
    "arguments", [{"save_strategy": "best"}, {"lr_scheduler_type": "reduce_lr_on_plateau"}, {}]
)
def test_what_would_act_on_a_missing_score_is_refused(make, arguments):
    from transformers import EarlyStoppingCallback

    trainer = make(arguments=LOAD_BEST | arguments)
    if not arguments:
        trainer.add_callback(EarlyStoppingCallback())
    with pytest.raises(mtbench.UsageError, match="after it is saved"):
        trainer.train()


@pytest.mark.engine
def test_two_processes_outlive_a_late_evaluation_and_load_the_same_best(tmp_path, lab, machine):
    """The script's own process group gives up sooner than `ddp_timeout` does."""
    job = {
        "folder": tmp_path / "run",
        "weights": [GOOD, BEST, HANGS, WORST],
        "arguments": LOAD_BEST | {"ddp_timeout": 25},
        "options": lab.options,
        "group_seconds": 15,
    }
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}", "-m", "tests.trainer.training"]
    done = subprocess.run(
        [*command, json.dumps(job, default=str)],
        cwd=ROOT,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    assert "No score for step 3: not done in 22.5 s; raise ddp_timeout" in done.stderr
    ranks = [json.loads(file.read_text()) for file in tmp_path.glob("run/rank-*.json")]
    assert ranks == [{"weights": BEST, "best": 2, "scored": [1, 2, 4]}] * 2
    inherited = machine.events("start")[0]["variables"]
    assert not {"RANK", "MASTER_PORT", "TORCHELASTIC_USE_AGENT_STORE"} & set(inherited)
    assert kept(tmp_path / "run") == [BEST]
