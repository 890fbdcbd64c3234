"""The Markdown and JUnit files that a CI job shows for a comparison or a gate run."""

from os import PathLike
from pathlib import Path
from typing import Self, TypeVar
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from mtbench.reports.comparison import (
    describe_comparison,
    not_compared,
    notes_of,
    outcome_of,
    question_in_words,
    test_in_words,
)
from mtbench.reports.markdown import markdown
from mtbench.reports.text import plain, save
from mtbench.statistics.compare import Comparison
from mtbench.statistics.outcome import title_of
from mtbench_backends.errors import Error

Returned = TypeVar("Returned", bound=Comparison)


class GateFiles:
    """Every way out rewrites the files, so that CI never shows an earlier run's pass."""

    def __init__(
        self, markdown: str | PathLike[str] | None, junit: str | PathLike[str] | None
    ) -> None:
        self._markdown = Path(markdown) if markdown else None
        self._junit = Path(junit) if junit else None

    def __enter__(self) -> Self:
        for path in filter(None, (self._markdown, self._junit)):
            # /dev/stdout is a link too, and may lead to the file that holds the job's log.
            is_stream = path.is_symlink() and path.absolute().parts[1] in ("dev", "proc")
            if path.is_file() and not is_stream and path.stat().st_size:
                self.fail("the command was stopped before it decided")  # In case it is killed.
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Error):
            self.fail(str(error))

    def write(self, comparison: Returned) -> Returned:
        if self._markdown:
            save(self._markdown, markdown(describe_comparison(comparison)))
        if self._junit:
            save(self._junit, junit(comparison))
        return comparison

    def fail(self, message: str) -> None:
        if self._markdown:
            save(self._markdown, markdown(not_compared(message)))
        if self._junit:
            save(self._junit, junit_error(message))


def junit(comparison: Comparison) -> str:
    """JUnit XML, with one test case for each of the comparison's tests."""
    root, suite = _suite(len(comparison.tests), sum(not test.passed for test in comparison.tests))
    details = [outcome_of(comparison), *notes_of(comparison)]
    main = comparison.tests[0]
    for test in comparison.tests:
        # Names stay the same from run to run, so that a CI service can track each test.
        case = SubElement(suite, "testcase", classname="mtbench", name=plain(title_of(test, main)))
        message = plain(test_in_words(test, main))
        if not test.passed:
            falls = [worse for worse in comparison.falls if worse.test == test.name]
            lines = details + [question_in_words(comparison, worse) for worse in falls]
            SubElement(case, "failure", message=message).text = "\n".join(map(plain, lines))
        SubElement(case, "system-out").text = message
    return _document(root)


def junit_error(message: str) -> str:
    """For results that could not be compared, so that no earlier run's pass stays on show."""
    root, suite = _suite(1, 0, errors=1)
    case = SubElement(suite, "testcase", classname="mtbench", name="comparable")
    SubElement(case, "error", message=plain(message))
    return _document(root)


def _suite(tests: int, failures: int, errors: int = 0) -> tuple[Element, Element]:
    counts = {"tests": str(tests), "failures": str(failures), "errors": str(errors)}
    root = Element("testsuites", counts)
    return root, SubElement(root, "testsuite", counts, name="mtbench compare")


def _document(root: Element) -> str:
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'
