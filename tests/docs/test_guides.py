"""The commands of the guides and the README exit and print as their pages say."""

import pytest

from tests.docs.guides import PAGES, replayed
from tests.docs.scenes import MissingData


@pytest.mark.parametrize("name", sorted(PAGES))
@pytest.mark.slow
def test_a_page_shows_what_its_commands_print(name, tmp_path):
    try:
        today = replayed(name, tmp_path)
    except MissingData as error:
        pytest.skip(str(error))
    assert PAGES[name].read_text() == today, "run `python -m tests.docs.guides`"
