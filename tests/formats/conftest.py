import json

import pytest

from mtbench.folder.select import select
from mtbench.folder.store import RunFolder
from mtbench.formats.importing import import_files
from mtbench.formats.reading import ImportOptions
from mtbench.questions import benchmarks, download
from mtbench_backends.activity import Activity
from tests.formats.files import ASKED, arena_answers, outputs
from tests.questions.conftest import (  # noqa: F401
    ALPACA,
    ARENA_1,
    data,
    loaded,
    settings_of,
    stand_in_arena_prompts,
    stand_in_files,
    standard,
    write,
)


@pytest.fixture
def imported(tmp_path, request, caplog):
    """Import as one command would, and return its summary and the folder's results by label."""
    caplog.set_level("INFO", "mtbench")

    def imported(*paths, out="run", **settings):
        names = settings.keys() & ImportOptions.__struct_fields__
        options = ImportOptions(**{name: settings.pop(name) for name in names})
        if "data_dir" not in settings:
            settings["data_dir"] = request.getfixturevalue("standard")
        chosen = settings_of(**{"limit": 4} | settings)
        with RunFolder(tmp_path / out) as folder:
            summary = import_files(folder, paths, chosen, options, Activity())
        results = select(RunFolder(tmp_path / out), benchmark=options.benchmark)
        return summary, {result.label: result for result in results}

    return imported


@pytest.fixture
def others(standard, write, monkeypatch):  # noqa: F811
    """Stand-ins for Arena-Hard v0.1 and AlpacaEval, beside that for MT-Bench."""
    system = "Say [[A>>B]], [[A>B]], [[A=B]], [[B>A]] or [[B>>A]]."
    template = "Q: {QUESTION} A: {ANSWER_A} B: {ANSWER_B}"
    stand_in_arena_prompts(monkeypatch, system=system, template=template)
    files = {
        ARENA_1.questions: [
            {"uid": uid, "category": "arena-hard-v0.1", "prompt": text}
            for uid, text in ASKED.items()
        ],
        ARENA_1.baseline_answers: arena_answers("gpt-4-0314"),
        benchmarks.ARENA_SYSTEM: repr(system),
        benchmarks.ARENA_TEMPLATE: repr(template),
        ALPACA.questions: json.dumps(outputs("gpt4_1106_preview"), indent=2),
        benchmarks.ALPACA_PROMPT: "<|im_start|>user\n{instruction} m: {output_1} M: {output_2}",
    }
    stand_in_files(monkeypatch, write, files)
    monkeypatch.setattr(download, "length_table", lambda data_dir: None)
    return standard
