import pytest

from mtbench.folder.select import select
from mtbench.folder.store import RunFolder
from mtbench.formats.importing import import_files
from tests.questions.conftest import data, loaded, standard, write  # noqa: F401


@pytest.fixture
def imported(tmp_path):
    """Import as one command would, and return its summary and the folder's results by label."""

    def imported(benchmark, *paths, out="run", **options):
        with RunFolder(tmp_path / out) as folder:
            summary = import_files(folder, benchmark, paths, tell=print, **options)
        return summary, {result.label: result for result in select(RunFolder(tmp_path / out))}

    return imported
