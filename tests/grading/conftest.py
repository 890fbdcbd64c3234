import pytest

from mtbench.questions import benchmarks, download
from mtbench_backends.activity import Activity
from mtbench_backends.errors import Unavailable
from tests.questions.conftest import ALPACA, ARENA_2, data, loaded, standard, write  # noqa: F401


@pytest.fixture(scope="session")
def real_files():
    """The folder of Arena-Hard v2.0's and AlpacaEval's own files."""
    try:
        for spec in ARENA_2, ALPACA:
            for file in benchmarks.downloaded_with(spec.questions):
                download.DataFolder(None, Activity()).fetch(file)
    except Unavailable:
        pytest.skip("needs a package index or GitHub, for the benchmarks' own files")
    return download.data_folder(None)
