"""Chat logs: their formats, their faults, and the draw from them."""

import json
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random

import pandas
import pytest

from mtbench.questions.pool import drawn, read_pool, read_questions
from mtbench.questions.requests import answer_request
from mtbench.questions.sources import InMemory
from mtbench.questions.types import Check
from mtbench_backends.errors import UsageError
from tests.logs import TOOLS, conversation, said, write_log

CHAT = conversation(1)["messages"]
CALL = {"id": "call_1", "type": "function", "function": {"name": "search", "arguments": '{"q":1}'}}


@pytest.fixture
def log(tmp_path):
    return partial(write_log, tmp_path / "log.jsonl")


def sent(question):
    return answer_request(question, [], max_tokens=9).messages


def ids(pool):
    return {question.id for question in pool.questions}


@pytest.mark.parametrize(
    "row",
    [
        {"messages": CHAT},
        {"Messages": json.dumps(CHAT)},
        {"prompt": "Describe 1.", "messages": CHAT},
        {"messages": CHAT, "completion": {"id": "chatcmpl-1"}},
        {"messages": CHAT, "completion": True},
        {"turns": 2, "messages": CHAT},
        {"turns": "2", "messages": CHAT},
        {"prompt": "", "messages": CHAT},
        {"prompt": CHAT[:-1], "completion": CHAT[-1:]},
        {"prompt": CHAT[:-1], "completion": "Logged reply."},
        {"prompt": json.dumps(CHAT[:-1], indent=1), "completion": "Logged reply."},
        {"messages": CHAT, "completion": "Logged reply."},
        {"messages": [*CHAT, said("system", "The chat has ended.")]},
        {"system": "Be brief.", "conversation": CHAT[1:]},
        {"messages": [said("developer", [{"type": "text", "text": "Be brief."}]), *CHAT[1:]]},
        {
            "conversations": [
                {"from": speaker, "value": message["content"]}
                for speaker, message in zip(["system", *["human", "gpt"] * 2], CHAT, strict=True)
            ]
        },
    ],
)
def test_each_format_sends_the_same_conversation_without_its_last_reply(log, row):
    (question,) = read_pool(log([row]), logged_replies=True).questions
    assert sent(question) == CHAT[:-1] and question.logged == CHAT[-1]
    assert question.turns == ["Go on. Describe 1."]
    assert [question] == read_pool(log([{"messages": CHAT}]), logged_replies=True).questions


def test_a_plain_question_keeps_its_id_however_it_is_written(log):
    rows = [
        {"prompt": "Why?"},
        {"prompt": [said("user", "Why?")]},
        {"turns": [{"content": "Why?"}]},
    ]
    assert len({repr(read_questions(log([row]))[0]) for row in rows}) == 1
    (two,), _ = read_questions(log([{"turns": [said("user", "Why?"), said("user", "So?")]}]))
    assert two.turns == ["Why?", "So?"]


def test_tool_calls_and_their_results_are_sent_as_logged(log):
    steps = [said("assistant", "", tool_calls=[CALL]), said("tool", "3", tool_call_id="call_1")]
    logged = [
        CHAT[1],
        steps[0] | {"content": None},
        steps[1],
        said("assistant", None, tool_calls=[CALL]),
    ]
    (question,) = read_pool(
        log([{"messages": logged, "tools": TOOLS}]), logged_replies=True
    ).questions
    assert (sent(question), question.tools) == ([CHAT[1], *steps], TOOLS)
    assert question.logged["tool_calls"] == [CALL]


def test_trl_and_sharegpt_tool_calls_get_ids(log):
    call = {"name": "search", "arguments": {"q": 1}}
    trl = [CHAT[1], {"role": "assistant", "tool_calls": [{"function": call}]}, said("tool", [3])]
    sharegpt = [
        ("human", "Describe 1."),
        ("function_call", json.dumps(call)),
        ("observation", "[3]"),
    ]
    rows = [
        {"messages": trl, "tools": TOOLS},
        {
            "conversations": [{"from": who, "value": text} for who, text in sharegpt],
            "tools": json.dumps([TOOLS[0]["function"]]),
        },
    ]
    (question,) = read_pool(log(rows)).questions
    calling, result = question.tool_steps
    assert calling["tool_calls"][0]["function"] == CALL["function"] and question.tools == TOOLS
    assert result == said("tool", "[3]", tool_call_id=calling["tool_calls"][0]["id"])


def test_a_result_with_no_id_answers_the_tool_that_it_names(log):
    calls = [{"name": "weather", "parameters": {"city": "Oslo"}}, {"name": "clock", "args": {}}]
    results = [said("tool", "12:00", name="clock"), said("tool", "Rain", name="weather")]
    row = {"messages": [CHAT[1], said("assistant", None, tool_calls=calls), *results]}
    calling, time, rain = read_pool(log([row])).questions[0].tool_steps
    weather, clock = calling["tool_calls"]
    assert (time["tool_call_id"], rain["tool_call_id"]) == (clock["id"], weather["id"])
    assert weather["function"]["arguments"] == '{"city":"Oslo"}'


@pytest.mark.parametrize(
    "result",
    [
        {"status": "EXPIRED", "content": [{"type": "text", "text": "30 days"}]},
        [{"type": "text", "text": "hi", "sender": "Bob"}],
        [],
    ],
)
def test_a_tools_data_is_sent_whole(log, result):
    row = {"messages": [CHAT[1], said("assistant", "", tool_calls=[CALL]), said("tool", result)]}
    assert json.loads(read_pool(log([row])).questions[0].tool_steps[-1]["content"]) == result


def test_only_the_last_of_two_replies_is_left_out(log):
    messages = [CHAT[1], said("assistant", "Hello"), said("system", "In French."), CHAT[-1]]
    (question,) = read_pool(log([{"messages": messages}]), logged_replies=True).questions
    assert [*sent(question), question.logged] == messages


def test_a_prompt_beside_its_one_turn_keeps_its_seed(log):
    row = {"prompt_id": "a", "prompt": "Describe 1."}
    alone, beside = (
        read_pool(log([each])).questions for each in (row, row | {"messages": CHAT[1:3]})
    )
    assert alone == beside


def test_a_question_beside_some_other_conversation_is_asked_itself(log, write):
    rows = [{"question": f"Sum up {n}.", "conversation": CHAT} for n in range(3)]
    sheet = write(
        "q.csv", "question,conversation\n" + "".join(f"Sum up {n}.,[VIP] a\n" for n in range(3))
    )
    for pool in (read_pool(log(rows)), read_pool(sheet)):
        assert [q.turns for q in pool.questions] == [[row["question"]] for row in rows]
        assert 'ignored: "conversation"' in pool.notices[0]


def test_a_logged_reply_that_is_only_thinking_is_none(log):
    pool = read_pool(log([conversation(1), conversation(2, "<think>So")]), logged_replies=True)
    assert pool.size == 1 and "1 with no logged reply" in pool.notices[0]


@pytest.mark.parametrize(
    "text", ["I’m here", "שלום, מה שלומך היום", "Привет, как дела", "你好，请问"]
)
def test_a_line_that_is_cut_within_a_character_garbles_no_other(log, text):
    lines = [json.dumps(conversation(f"{text} {n}"), ensure_ascii=False) for n in range(8)]
    clean, path = read_pool(log(lines)).questions, log(lines)
    whole = lines[0].encode()
    cut = whole[: next(at for at, byte in enumerate(whole) if byte > 127) + 1]
    path.write_bytes(cut + b"\n" + path.read_bytes())
    assert read_pool(path).questions == clean


def test_a_conversation_is_asked_alike_when_its_id_changes(log):
    def request(rows):
        return answer_request(read_pool(log(rows)).questions[0], [], max_tokens=9)

    first = conversation(1) | {"id": "b"}
    grown = [first, conversation(2) | {"id": "b"}, conversation(1) | {"id": "a"}]
    assert request([first]) == request(grown[:2]) == request(grown)


UNUSABLE = {
    'type "image_url"': {"messages": [said("user", [{"type": "image_url", "image_url": {}}])]},
    'type "image"': {
        "messages": [
            CHAT[1],
            said("assistant", "", tool_calls=[CALL]),
            said("tool", [{"type": "image", "data": "AA=="}]),
        ]
    },
    'has "images"': {"messages": CHAT, "images": ["cat.png"]},
    "cannot be continued": {"prompt": CHAT},
    "no message from the user": {"messages": CHAT[:1]},
    "role 'narrator'": {"messages": [said("narrator", "Once."), *CHAT]},
    "has no call of that tool": {"messages": [CHAT[1], said("tool", "3")]},
    "not followed by its result": {"messages": [said("assistant", "", tool_calls=[CALL]), CHAT[1]]},
    "only functions": {"messages": CHAT, "tools": [{"type": "web_search"}]},
    "not valid JSON": '{"messages": [{"role": "us',
    'no "messages"': {"error": "timeout"},
}


@pytest.mark.parametrize("cause", UNUSABLE)
def test_a_row_that_cannot_be_sent_is_named_and_spoils_no_other(log, cause):
    good = [conversation(number) for number in range(9)]
    clean = read_pool(log(good)).questions
    pool = read_pool(path := log([UNUSABLE[cause], *good]))
    assert pool.questions == clean
    assert f"1 unusable row: {path}:1: " in pool.notices[0] and cause in pool.notices[0]
    with pytest.raises(UsageError, match=f"3 of the 12 rows .*{cause}.*and 2 more"):
        read_pool(log([*good, *[UNUSABLE[cause]] * 3]))


def test_duplicates_missing_ids_and_ignored_columns_are_reported(log):
    rows = [conversation(n) | {"Ideal response": "", "user_id": 4} for n in (1, 2, 1, 1)]
    rows[1] |= {"id": "b", "messages": [each | {"weight": 0} for each in rows[1]["messages"]]}
    assert read_pool(log(rows)).notices == [
        "log.jsonl: 2 conversations in 4 rows. Left out: 2 duplicates. 3 rows had no id, so a hash "
        "of the content is used instead. "
        'These columns are ignored: "Ideal response", "user_id", "messages.weight".'
    ]


def test_a_sheet_names_its_ignored_columns_and_duplicates(write):
    pool = read_pool(write("q.csv", "Question,Ideal response,Grading criteria\nA?,a,b\nA?,a,b\n"))
    assert pool.notices == [
        "q.csv: Left out: 1 duplicate. "
        'These columns are ignored: "Ideal response", "Grading criteria".'
    ]


def test_rows_that_share_an_id_are_told_apart_in_any_order(log):
    rows = [conversation(number) | {"id": number // 2} for number in range(5)]
    rows.append(conversation(4) | {"id": "copy"})
    found = ids(read_pool(log(rows)))
    assert len(found) == 5 and "2" in found and ids(read_pool(log(rows[::-1]))) == found


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("form", ["lines", "array", "indented"])
def test_a_log_as_people_save_it(log, tmp_path, encoding, form):
    rows = [conversation(f"café n° {number}, déjà vu à Noël") for number in range(6)]
    lines = [json.dumps(row, ensure_ascii=False) for row in rows]
    text = {
        "lines": "\n\n".join(lines),
        "array": "[\n" + ",\n".join(lines) + "\n]",
        "indented": json.dumps(rows, ensure_ascii=False, indent=1),
    }[form]
    (saved := tmp_path / "saved.json").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert read_pool(saved).questions == read_pool(log(rows)).questions


def mixed_rows():
    """A table gives each tool the other's parameters, as nulls."""
    other = {
        "name": "clock",
        "parameters": {"type": "object", "properties": {"zone": {"type": "string"}}},
    }
    return [
        conversation(1) | {"tools": TOOLS, "category": "shop"},
        conversation(2) | {"tools": [{"type": "function", "function": other}]},
        conversation(3),
    ]


def test_parquet_a_list_and_a_dataframe_give_the_files_questions(log, tmp_path):
    rows, parquet = mixed_rows(), tmp_path / "log.parquet"
    pandas.DataFrame(rows).to_parquet(parquet)
    pandas.DataFrame({"messages": [json.dumps(CHAT)]}).to_csv(tmp_path / "log.csv", index=False)
    clean = read_pool(log(rows)).questions
    frames = pandas.DataFrame(rows), pandas.read_parquet(parquet)
    for source in (parquet, *map(InMemory, [rows, *frames, frames[1].to_dict("records")])):
        assert read_pool(source).questions == clean
    assert sent(read_pool(tmp_path / "log.csv").questions[0]) == CHAT[:-1]
    assert [q.turns for q in read_pool(InMemory(["Why?", ["A", "B"]])).questions] == [
        ["Why?"],
        ["A", "B"],
    ]
    for lists in ([CHAT], frames[1]["messages"]):
        assert read_pool(InMemory(lists), logged_replies=True).questions[0].logged == CHAT[-1]
    with pytest.raises(UsageError, match=r"holds the path a\.jsonl"):
        read_pool(InMemory(["a.jsonl", "b.jsonl"]))
    parquet.write_bytes(parquet.read_bytes()[:-20])
    with pytest.raises(UsageError, match="not a valid Parquet file"):
        read_pool(parquet)


COMMIT = "ab" * 20


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A hub with one dataset of two shards."""
    shards = {}
    for number in range(2):
        frame = pandas.DataFrame([conversation(10 * number + n) for n in range(4)])
        shards[f"data/test-{number}.parquet"] = frame.to_parquet()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            name = self.path.partition(f"/datasets/us/chats/resolve/{COMMIT}/")[2]
            content = shards.get(name)
            if f"/tree/{COMMIT}" in self.path:
                listed = [{"type": "file", "path": n, "size": 1, "oid": "0"} for n in shards]
                content = json.dumps(listed).encode()
            self.send_response(200 if content else 404)
            headers = {"X-Repo-Commit": COMMIT, "ETag": f'"{abs(hash(name))}"'}
            headers |= {"Content-Length": len(content or b"")}
            for key, value in (
                headers | ({} if content else {"X-Error-Code": "EntryNotFound"})
            ).items():
                self.send_header(key, value)
            self.end_headers()
            return content or b""

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        yield
        server.shutdown()


def test_a_dataset_on_the_hub_is_read_at_its_commit(lab, hub):
    def run(address):
        return lab.finish(lab.start("run", lab.model(), "--questions", address, "--json"))

    done = run(f"hf://datasets/us/chats@{COMMIT}/data/test-*.parquet")
    assert done.status == 0 and "8 conversations in 8 rows" in done.err
    assert lab.calls() == (8, 0)
    absent = run(f"hf://datasets/us/chats@{COMMIT}/data/train.parquet")
    assert absent.status == 2 and "Hub has no" in absent.err
    moving = run("hf://datasets/us/chats@main/data/test-0.parquet")
    assert moving.status == 2 and "40 characters of the commit" in moving.err


def test_the_draw_depends_only_on_the_pool_and_grows_with_it(log):
    rows = [conversation(number) for number in range(1000)]
    few, more = (ids(read_pool(log(rows), most=most)) for most in (100, 300))
    assert (len(few), len(more)) == (100, 300) and few < more
    assert ids(drawn({"": read_pool(log(rows))}, 100)[""]) == few
    Random(0).shuffle(rows)
    assert ids(read_pool(log(rows + rows[:200]), most=100)) == few
    grown = read_pool(log(rows + [conversation(-n) for n in range(1, 101)]), most=300)
    assert grown.size == 1100 and len(ids(grown) & more) > 255


def test_a_draw_from_several_pools_is_in_proportion_and_leaves_none_out(log):
    sizes = {"large": 900, "small": 300, "tiny": 20}
    pools = {
        name: read_pool(log([{"prompt": f"{name} {n}"} for n in range(size)]))
        for name, size in sizes.items()
    }
    large, small, tiny = (len(pool.questions) for pool in drawn(pools, 200).values())
    assert 2 < large / small < 4.5 and tiny == 16


@pytest.mark.parametrize("seed", range(4))
def test_any_damage_to_a_row_is_an_unusable_row_or_a_conversation(log, seed):
    random = Random(seed)
    junk = [None, 1, True, "", "x", "[", [], {}, [None], [[]], {"type": []}, [{"type": "text"}]]

    def damaged(value):
        if random.random() < 0.06:
            return random.choice(junk)
        if isinstance(value, dict):
            return {k: damaged(v) for k, v in value.items() if random.random() > 0.04}
        return [damaged(each) for each in value] if isinstance(value, list) else value

    steps = [said("assistant", "", tool_calls=[CALL]), said("tool", "3", tool_call_id="call_1")]
    row = {"id": 1, "messages": [*CHAT[:-1], *steps, CHAT[-1]], "tools": TOOLS, "category": "a"}
    rows = [conversation(n) for n in range(2000)] + [json.dumps(damaged(row)) for _ in range(400)]
    pool = read_pool(log(rows), logged_replies=True)
    assert len(ids(pool)) == pool.size > 2000
    assert all(isinstance(m["content"], str) for q in pool.questions for m in sent(q))


def test_a_prompt_that_names_a_template_is_not_asked_in_place_of_the_conversations(log):
    rows = [conversation(n) | {"id": n, "prompt": "support-v3"} for n in range(3)]
    with pytest.raises(UsageError, match=r"log.jsonl:2: several rows have .* 'support-v3'"):
        read_pool(log(rows))


def test_the_last_speakers_name_is_sent(log):
    rows = [{"messages": [said("user", "Who am I?", name=name)]} for name in ("ann", "bob")]
    assert [sent(each) for each in read_pool(log(rows)).questions] == [r["messages"] for r in rows]


def test_the_start_of_a_reply_is_not_taken_for_the_logged_reply(log):
    begun = conversation(99, "Answer:") | {"completion": " Forty-two."}
    pool = read_pool(log([*map(conversation, range(9)), begun]), logged_replies=True)
    assert pool.size == 9 and 'log.jsonl:10: its "completion" continues' in pool.notices[0]


@pytest.mark.parametrize("order", [1, -1])
def test_duplicates_keep_what_any_of_them_states(log, order):
    more = [{"id": "a"}, {"exact": "1", "rubric": "Brief?"}, {"pattern": "1", "category": "math"}]
    (question,) = read_pool(log([conversation(1) | each for each in more[::order]])).questions
    assert question.checks == [Check(exact="1", pattern="1")]
    assert (question.rubric, question.category, question.temperature) == ("Brief?", "math", 0)
    with pytest.raises(UsageError, match='"exact" has two different values'):
        read_pool(log([conversation(1) | {"exact": each} for each in "12"]))


def test_a_conversation_that_is_also_unmarked_is_not_held_out(log):
    marked = [conversation(n) | {"held_out": True} for n in range(40)]
    path = log(marked + [conversation(n) for n in range(30)])
    held = read_pool(path, held_out=True, most=8)
    assert (held.size, len(held.questions)) == (10, 8) and "30 held out in one" in held.notices[0]
    assert not ids(held) & ids(read_pool(path, held_out=False))


def test_every_draw_gets_the_whole_logs_token_limit(log):
    path = log([conversation(n, "word " * (1200 if n % 50 == 0 else 9)) for n in range(300)])
    assert {read_pool(path, most=n, logged_replies=True).logged_limit for n in (5, 300)} == {4096}
