"""A comparison as JUnit XML, with one test case for each of the gate's tests."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from mtbench.reports import comparison as words
from mtbench.reports.text import plain
from mtbench.statistics.gate import Comparison


def junit(comparison: Comparison) -> str:
    root, suite = _suite(len(comparison.tests), sum(not test.passed for test in comparison.tests))
    details = [words.outcome_of(comparison), *words.notes_of(comparison)]
    falls = [words.fall_in_words(comparison, fall) for fall in comparison.falls]
    for test in comparison.tests:
        # Names stay the same from night to night, so that a CI service can track each test.
        case = SubElement(suite, "testcase", classname="mtbench", name=plain(words.title_of(test)))
        message = plain(words.test_in_words(test))
        if not test.passed:
            lines = details + falls if test is comparison.tests[0] else details
            SubElement(case, "failure", message=message).text = "\n".join(map(plain, lines))
        SubElement(case, "system-out").text = message
    return _document(root)


def junit_error(message: str) -> str:
    """For results that could not be compared, so that no earlier night's pass stays on show."""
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
