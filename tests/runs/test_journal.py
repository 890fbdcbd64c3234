"""Properties of the journal."""

from pathlib import Path
from tempfile import TemporaryDirectory

from hypothesis import given, settings
from hypothesis import strategies as st

from mtbench_backends.calls import Reply, Request, Usage
from mtbench_backends.errors import Refused
from mtbench_backends.journal import Journal, key_of

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)


def request(text, **more):
    return Request([{"role": "user", "content": text}], 0.7, 100, **more)


def write(journal, prompt, text):
    return journal.write(key_of("m", {}, request(prompt)), "m", request(prompt), Reply(text))


def find(folder, prompt):
    return Journal(Path(folder)).find(key_of("m", {}, request(prompt)))


@seeded
@given(st.dictionaries(st.text(), st.text(), min_size=1), st.floats(0, 1), st.binary(max_size=9))
def test_a_file_torn_anywhere_keeps_every_whole_row(replies, share, debris):
    with TemporaryDirectory() as folder:
        journal = Journal(Path(folder))
        places = {prompt: write(journal, prompt, text).place for prompt, text in replies.items()}
        journal.close()
        (path,) = Path(folder).iterdir()
        whole = path.read_bytes()
        cut = round(len(whole) * share)
        path.write_bytes(whole[:cut] + b"\0" + debris)
        for prompt, place in places.items():
            found = find(folder, prompt)
            if place.offset + place.size <= cut:
                assert found.reply.text == replies[prompt]
            else:
                assert found is None


@seeded
@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from("xyz"), st.text())))
def test_the_earliest_row_wins_whichever_job_wrote_it(writes):
    with TemporaryDirectory() as folder:
        jobs, earliest = [Journal(Path(folder)) for _ in range(3)], {}
        for job, prompt, text in writes:
            write(jobs[job], prompt, text)
            earliest.setdefault(prompt, text)
        for job in jobs:
            job.close()
        assert {prompt: find(folder, prompt).reply.text for prompt in earliest} == earliest


def test_a_call_is_found_after_its_file_is_rewritten(tmp_path):
    journal = Journal(tmp_path)
    place = [write(journal, prompt, prompt * 2) for prompt in "ab"][1].place
    (path,) = tmp_path.iterdir()
    path.rename(tmp_path / "all.jsonl").write_bytes(b"\r\n" + (tmp_path / "all.jsonl").read_bytes())
    assert Journal(tmp_path).read(place)[1].text == "bb"


def test_a_billed_failure_is_never_reused_and_still_counts(tmp_path):
    key, paid = key_of("m", {}, request("a")), Usage(1, 10, 2, 0.5)
    Journal(tmp_path).write_failure(key, "m", request("a"), Refused("filtered", paid=paid))
    assert find(tmp_path, "a") is None
    write(Journal(tmp_path), "a", "fine")
    assert find(tmp_path, "a").usage == paid


def test_the_key_covers_all_that_can_change_a_reply_and_nothing_else():
    plain = key_of("m", {}, request("a"))
    assert key_of("m", {}, request("a", priority=3)) == plain
    others = [key_of("m", {}, request("a", **{name: 1})) for name in ("seed", "sample", "attempt")]
    others += [key_of("n", {}, request("a")), key_of("m", {"effort": "low"}, request("a"))]
    assert len({plain, *others}) == 6
