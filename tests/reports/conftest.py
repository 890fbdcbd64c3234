import pytest

from benchmarks.page.browser import CHROMIUM, chromium
from tests.reports.runs import Run


@pytest.fixture
def run(tmp_path):
    made = Run(tmp_path / "run")
    with made.folder:
        yield made


# Playwright holds the thread's event loop, so it must be gone before other modules' async tests.
@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("chromium is not on PATH")
    with chromium() as started:
        yield started


@pytest.fixture
def visit(browser):
    """Open a page. Any script error, and anything that its policy had to block, fails the test."""
    contexts, errors = [], []

    def open_page(path, *, strict=True, **options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.set_default_timeout(20_000)
        page.on("pageerror", lambda error: errors.append(error))
        if strict:
            page.on("console", lambda message: errors.append(message.text))
        page.goto(path.as_uri())
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert errors == []
