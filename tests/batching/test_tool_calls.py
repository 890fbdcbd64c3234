"""Logged conversations in batches."""

import mtbench
from mtbench_backends.errors import says_too_long
from tests.tool_use import conversation, said, write_log


def test_calls_come_back_from_a_batch_and_a_long_row_is_refused_alone(anywhere):
    lab, long = anywhere, [said("user", "Well. " * 9000), *conversation(0)[2:4]]
    write_log(lab.questions, more=[{"id": "long", "messages": long}])
    lab.judge.context_tokens = 9000
    done = lab.run(f"{lab.judge.provider}:a", "--batch", judge=False)
    assert (done.status, lab.sizes()) == (4, [10]), done.err
    items = {item["question"]: item for item in mtbench.items(lab.out, text=True)}
    assert items["long"]["answer_state"] == "refused"
    assert says_too_long(items.pop("long")["error"])
    assert {item["answer"].startswith("<tool_call>") for item in items.values()} == {True, False}
