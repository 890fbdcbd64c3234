"""The commands of the guides and the README exit and print as their pages say."""

from difflib import unified_diff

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
    changes = "".join(
        unified_diff(PAGES[name].read_text().splitlines(True), today.splitlines(True))
    )
    assert not changes, f"run `python -m tests.docs.guides`, and reread the page:\n{changes}"
