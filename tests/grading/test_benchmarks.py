"""The named benchmarks, on their real files."""

import hashlib
import json
import os
import re
import shutil
import socket
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from benchmarks.simulator import Simulator
from mtbench.grading.loading import baseline_file
from mtbench.questions import benchmarks, download
from mtbench.questions.benchmarks import BENCHMARKS
from mtbench_backends.activity import Activity
from tests.lab import Lab, reply
from tests.questions.conftest import ARENA_2, load, settings_of

# How many requests the official tool sent for `answer_to`'s answers, and their `digest`.
SENT = {
    "arena-hard-v0.1": (1000, "866328e57de4beef"),
    "arena-hard-v2.0": (1000, "1ced125ac36c7381"),
    "arena-hard-v2.0-creative": (500, "fc87a56e5ed21ac1"),
    "alpaca-eval-2.0": (805, "8d954fda945b8a1f"),
}
TABLE = "index,preference,std_delta_len,instruction_difficulty\n" + "".join(
    f"{n},{0.2 + n % 2 * 0.6},{1 - n % 2 * 2},{n % 7 / 7}\n" for n in range(805)
)


def answer_to(question):
    return "{braces} \\n “é” 你好\n\n" + question[:60] + " \n"


def digest(bodies):
    rows = sorted(
        json.dumps(
            [
                [[message["role"], message["content"]] for message in body["messages"]],
                float(body["temperature"]),
                body.get("max_tokens") or body["max_completion_tokens"],
                body.get("top_logprobs"),
            ]
        )
        for body in bodies
    )
    return len(rows), hashlib.sha256("\n".join(rows).encode()).hexdigest()[:16]


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub = benchmarks.LENGTH_TABLE.hub
        place = f"/datasets/{hub.dataset}/resolve/{hub.commit}"
        self.send_response(200 if self.server.up and self.path == f"{place}/df_gamed.csv" else 404)
        self.send_header("X-Repo-Commit", hub.commit)
        self.send_header("ETag", '"table"')
        self.send_header("Content-Length", str(len(TABLE)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(TABLE.encode())


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A stand-in for the commands that a test starts. It has no file until it is `up`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.up = False
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        for name in [name for name in os.environ if name.startswith("HF_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(download, "length_table", lambda data_dir: None)  # In this process.
        yield server
        server.shutdown()


@pytest.fixture
def files(real_files, tmp_path):
    """A copy, so that no stand-in gets into the real folder."""
    return shutil.copytree(real_files, tmp_path / "data", ignore=lambda *_: ["df_gamed.csv"])


@pytest.fixture
def lab(tmp_path, hub):
    quality = {"good": 8, "poor": 3}
    with Simulator(quality=quality).running() as server, Simulator(judge=True).running() as judge:
        yield Lab(tmp_path, server, judge)


def run(lab, files, *more):
    judge = f"judge@{lab.judge.url}"
    done = lab.command("run", "--judge", judge, "--out", lab.out, "--data-dir", files, *more)
    assert done.status == 0, done.err
    return done


def judged(lab, word):
    """Without the one-token checks of whether the server cuts prompts."""
    bodies = [seen.body for seen in lab.judge.requests if word in str(seen.body["messages"])]
    return [body for body in bodies if body["max_tokens"] > 1 or body.get("logprobs")]


@pytest.mark.parametrize("name", SENT)
@pytest.mark.slow
def test_the_judge_is_sent_what_the_official_tool_sends(lab, files, write, request, name):
    if name == "arena-hard-v0.1":  # No package index has it.
        shutil.copytree(request.getfixturevalue("data") / "arena_hard", files / "arena_hard")
    rows = [
        {"question_id": q.id, "model_id": "m", "choices": [{"turns": [answer_to(q.turns[0])]}]}
        for q in load(benchmark=name, data_dir=files).questions
    ]
    run(lab, files, write("m.jsonl", rows), "--benchmark", name)
    assert digest(judged(lab, "{braces}")) == SENT[name]


def test_one_run_gives_both_figures_of_two_benchmarks(lab, files, hub):
    hub.up = True
    names = ["arena-hard-v2.0", "alpaca-eval-2.0"]
    flags = [f"--benchmark={name}" for name in names]
    first = run(lab, files, lab.model("good"), lab.model("poor"), *flags, "--limit=30")
    assert first.err.count("non-commercial") == 1
    asked = Counter((s.body["temperature"], s.body["max_tokens"]) for s in lab.server.requests)
    assert (asked[0, 8192], asked[0.7, 2048]) == (60, 60)
    for name in names:
        models = lab.report("--benchmark", name).models
        for figure in ("benchmark_win_rate", "controlled_win_rate"):
            low, high = models["good"][f"{figure}_interval"]
            assert models["poor"][figure] < low < models["good"][figure] < high
    hub.up = False
    lab.forget_requests()
    again = run(lab, files, lab.model("good"), lab.model("poor"), *flags, "--limit=30")
    assert "non-commercial" not in again.err
    assert not judged(lab, "(quality")
    assert all(name in run(lab, files, "--json").out for name in names)  # With no MODEL.


def test_no_other_model_passes_for_the_stock_baseline(lab, files):
    flags = ["--benchmark=arena-hard-v2.0", "--limit=6", "--json"]
    stock, judge = BENCHMARKS["arena-hard-v2.0"].baseline, f"--judge=judge@{lab.judge.url}"
    models = [f"{stock}={lab.model('poor')}", lab.model("good")]
    done = lab.command("run", *models, judge, "--out", lab.out, "--data-dir", files, *flags)
    assert (done.status, "own baseline" in done.err, judged(lab, "(quality")) == (2, True, [])
    assert run(lab, files, lab.model("good"), f"--baseline={stock}", *flags).json["complete"]


def test_all_pairs_are_shown_apart_from_the_games_against_the_baseline(lab, files):
    flags = ["--benchmark=arena-hard-v2.0-creative", "--all-pairs", "--limit=5"]
    shown = " ".join(run(lab, files, lab.model("good"), lab.model("poor"), *flags).out.split())
    record = re.search(r"it won (\d+), tied (\d+) and lost (\d+)", shown)
    assert sum(map(int, record.groups())) == 5


def test_a_gate_leaves_the_leaderboards_figure_on_show(lab, files):
    flags = ["--benchmark=arena-hard-v2.0", "--limit=20", "--data-dir", files]
    models = [lab.model("poor"), lab.model("good")]
    run(lab, files, *models, *flags[:2])
    before = lab.report().models["good"]["benchmark_win_rate"]
    judge = f"--judge=judge@{lab.judge.url}"
    assert lab.command("gate", *models, judge, "--out", lab.out, *flags).status == 0
    assert lab.report().models["good"]["benchmark_win_rate"] == before


def test_several_benchmarks_give_one_decision_with_a_row_for_each(lab, files):
    names = ["arena-hard-v2.0-creative", "alpaca-eval-2.0"]

    def gate(baseline, candidate, *more):
        flags = [f"--judge=judge@{lab.judge.url}", f"--out={lab.out}", f"--data-dir={files}"]
        flags += [f"--benchmark={name}" for name in names]
        return lab.command("gate", baseline, lab.model(candidate), *flags, *more)

    done = gate(lab.model("poor"), "good", "--detect=0.06", "--json")
    tests = {test["name"]: test for test in done.json["tests"]}
    assert (done.status, done.json["questions"], done.json["benchmark"]) == (
        0,
        605,
        ", ".join(names),
    )
    assert (
        sum(tests[f"benchmark:{name}"]["questions"] for name in names)
        == tests["win_rate"]["questions"]
    )
    assert [
        len(lab.report(f"--benchmark={n}", "--history=good").json["nights"]) for n in names
    ] == [1, 1]

    async def poor_at_writing(request, body):
        if body["model"] == "lopsided" and body["messages"][-1]["content"] in creative:
            return reply("00000000 (quality 1.0) No.")
        return None

    stored = [json.loads(path.read_bytes()) for path in (lab.out / "inputs").iterdir()]
    creative = {q["turns"][0] for b in stored if b["name"] == names[0] for q in b["questions"]}
    lab.server.intercept, lab.server.quality["lopsided"] = poor_at_writing, 8
    lab.server.models = {"lopsided"}
    done = gate("poor", "lopsided", "--detect=0.1")
    shown = " ".join(done.out.split())
    assert done.status == 1 and f"worse than poor (win rate on {names[0]}: " in shown
    assert f"win rate on {names[1]}" in shown and f"Question {names[0]}/" in shown


def test_length_control_waits_for_the_hub_and_then_costs_nothing(lab, files, hub):
    command = [lab.model("good"), "--benchmark=alpaca-eval-2.0", "--limit=30"]
    assert "df_gamed.csv" in run(lab, files, *command).out
    assert lab.report().models["good"]["controlled_win_rate"] is None
    hub.up = True
    lab.forget_requests()
    assert run(lab, files, *command, "--json").models["good"]["controlled_win_rate"] > 0.5
    assert not judged(lab, "(quality")


@pytest.mark.slow
def test_a_hub_that_never_answers_is_tried_once(lab, files, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}")
        done = lab.command("fetch", "--benchmark=alpaca-eval-2.0", "--data-dir", files)
    assert done.status == 0
    assert "no length-controlled win rate" in done.err
    assert "Retry" not in done.err


@pytest.mark.parametrize(("mode", "calls"), [("five-way", 2), ("preference", 1)])
def test_own_questions_are_graded_in_the_other_modes(lab, files, write, mode, calls):
    rows = "".join(f"Question {n},Be brief,Reference {n},My rubric\n" for n in range(10))
    path = write("own.csv", "question,system,reference,rubric\n" + rows)
    models = [lab.model("good"), "--baseline", lab.model("poor")]
    done = run(lab, files, *models, "--questions", path, "--mode", mode, "--json")
    assert done.models["good"]["benchmark_win_rate"] > 0.9
    for shown in ("Be brief", "Reference ", "My rubric"):
        assert len(judged(lab, shown)) == 10 * calls


def test_arena_hard_is_graded_alone_with_no_baseline(lab, files):
    flags = ["--benchmark=arena-hard-v2.0-creative", "--mode=single", "--limit=5"]
    assert "single mode" in " ".join(run(lab, files, lab.model("good"), *flags).out.split())
    assert list(lab.report().models) == ["good"]
    assert lab.report().models["good"]["score"] > 6


def test_a_limit_draws_from_the_whole_file_and_nests(real_files):
    rows = map(json.loads, (real_files / ARENA_2.questions.name).read_bytes().splitlines())
    topics = {row["uid"]: row["subcategory"] for row in rows}
    few, more = (
        {q.id for q in load(benchmark="arena-hard-v2.0", limit=n, data_dir=real_files).questions}
        for n in (10, 50)
    )
    assert few < more
    assert min(Counter(topics[id] for id in more)[topic] for topic in ("coding", "math")) >= 15


def test_the_stock_baseline_serves_only_official_questions(real_files, write):
    rules, whole = BENCHMARKS["arena-hard-v2.0"], real_files / ARENA_2.questions.name
    assert load(whole, rules.name, data_dir=real_files).departures == []
    rows = [json.loads(line) for line in whole.read_bytes().splitlines()[:3]]
    for ending, served in [("", True), (" Why?", False)]:
        rows[0]["prompt"] += ending
        settings = settings_of(questions=write("some.jsonl", rows), data_dir=real_files)
        asked = load(settings.questions, rules.name, data_dir=real_files).questions
        assert bool(baseline_file(rules, settings, activity := Activity(), asked)) == served
        assert not activity.notices
