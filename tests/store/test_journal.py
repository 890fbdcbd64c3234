"""Properties of the journal."""

import hashlib
import resource
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mtbench.folder.store import RunFolder
from mtbench_backends.calls import Reply, Request, Usage
from mtbench_backends.errors import CannotWrite, Refused
from mtbench_backends.model.cache import Cache
from mtbench_backends.model.cached import CachedModel
from mtbench_backends.model.contract import Model
from mtbench_backends.store.files import write_whole
from mtbench_backends.store.journal import Journal, key_of
from mtbench_backends.store.jsonl import digest

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)


class NeverCalled(Model):
    async def identify(self, reader=None):
        return "m"

    async def __call__(self, request):
        pytest.fail("it was paid for again")


def cached(journal, model, settings):
    return CachedModel(model, Cache(journal, model, settings))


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
        refs = {prompt: write(journal, prompt, text).ref for prompt, text in replies.items()}
        journal.close()
        (path,) = Path(folder).iterdir()
        whole = path.read_bytes()
        cut = round(len(whole) * share)
        path.write_bytes(whole[:cut] + b"\0" + debris)
        for prompt, ref in refs.items():
            found = find(folder, prompt)
            if ref.offset + ref.size <= cut:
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
    ref = [write(journal, prompt, prompt * 2) for prompt in "ab"][1].ref
    (path,) = tmp_path.iterdir()
    path.rename(tmp_path / "all.jsonl").write_bytes(b"\r\n" + (tmp_path / "all.jsonl").read_bytes())
    assert Journal(tmp_path).read(ref)[1].text == "bb"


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


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        ({"x": 1e16}, "21d6bea42b17fd31195fc9fc560ab7d0"),
        (
            [-3.4028234663852886e38, 1e15, 0.7, 1e-5, 1e-7, -0.0, 2**63],
            "5d4f4dee525464d6fb7279696338a269",
        ),
        ({"b": None, "a": ["é\u2028\x00\x7f😀", True]}, "703a243b0f4608c7ed20b9b10898203d"),
        ([2**64, 1e16], "fec61d8e5229d67e29df758513874c51"),
    ],
)
def test_stored_keys_do_not_move_with_a_library(value, stored):
    assert digest(value) == stored


@pytest.mark.parametrize(
    ("key", "hash"),
    [
        ("3c1a1a066dacee36c935d9ba21c4c26f", "7a0f307659f9"),
        ("36c4039e7bed6fa82ad409784afb328c", "dd65dad25e9c"),
    ],
    ids=["orjson 3.10.0", "orjson 3.13.0"],
)
async def test_a_reply_that_a_release_stored_under_either_orjson_is_reused(tmp_path, key, hash):
    chosen = {"extra": {"logit_bias": {"13": -1e20}, "stop": ["1e+20"]}}
    Journal(tmp_path).write(key, "m", request("a"), Reply("Paid for."), hash)
    journal = Journal(tmp_path)
    model = cached(journal, NeverCalled(), chosen)
    await model.identify()
    assert (await model(request("a"))).reply.text == "Paid for."
    assert [row.key for _, row in journal.replies_of("m", chosen)] == [key]


async def test_a_reply_is_stored_when_no_descriptor_is_left_by_then(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)

    class Exhausting(NeverCalled):
        async def __call__(self, request):
            resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
            return Reply("Paid for.")

    model = cached(Journal(tmp_path), Exhausting(), {})
    await model.identify()
    try:
        await model(request("a"))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert find(tmp_path, "a").reply.text == "Paid for."


async def test_nothing_is_paid_for_if_no_reply_could_be_stored(tmp_path):
    model = cached(Journal(tmp_path / "calls"), NeverCalled(), {})
    await model.identify()
    (tmp_path / "calls").touch()
    with pytest.raises(CannotWrite):
        await model(request("a"))


def test_a_journal_that_got_no_reply_leaves_no_file(tmp_path):
    journal = Journal(tmp_path)
    journal.open()
    journal.close()
    assert list(tmp_path.iterdir()) == []


def test_questions_that_were_stored_under_an_older_orjson_still_open(tmp_path):
    content = (
        b'{"departures":[],"names":{},"prompts":{},"questions":[{"category":"c",'
        b'"checks":[{"fields":{"n":6.022e23}}],"id":"1","temperature":0.0,"turns":["?"]}]}'
    )
    name = hashlib.sha256(content).hexdigest()[:32]
    write_whole(tmp_path / "inputs" / f"{name}.json", [content])
    assert RunFolder(tmp_path).benchmark(name).questions[0].checks[0].fields == {"n": 6.022e23}
