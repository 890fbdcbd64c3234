import html
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mtbench.reports.page.markdown import to_html

HARMLESS = re.compile(
    r"</?(p|em|strong|code|pre|blockquote|ul|ol|li|h[1-6]|hr|br|table|thead|tbody|tr|th|td)"
    r'( (class|start)="[^"<>]*")?( /)?>'
)
PIECES = [
    *"<>[]()!*_`|\\&#\"' :-\n\x00\x01\x02\x03\x04a1",
    *(
        "```",
        "~~~",
        "&lt;",
        "&#1;",
        "&#60;",
        "&quot;",
        "<img src=x>",
        "[a]: x",
        "\n|:-:|\n",
        "\n\n",
    ),
]


@settings(derandomize=True, max_examples=500, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_only_harmless_tags_come_out(text):
    assert "<" not in HARMLESS.sub("", to_html(text))


@pytest.mark.parametrize(
    "text",
    [
        "2*3*4 and (a)*(b)*c and x**2 + y**2",
        "a vector<int> and <b>bold</b>",
        "Rating: [[7]], a[i][j], [text](address)",
        "[1]: a source",
        r"\(x\) and \[y\] and \\",
    ],
)
def test_what_markdown_would_swallow_is_shown(text):
    assert html.unescape(to_html(text)) == f"<p>{text}</p>\n"


def test_formatting_survives():
    assert to_html("- **a**: *b* `c[0]<d`") == (
        "<ul>\n<li><strong>a</strong>: <em>b</em> <code>c[0]&lt;d</code></li>\n</ul>\n"
    )
