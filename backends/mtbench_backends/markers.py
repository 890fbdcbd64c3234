"""Where thinking ends and the answer begins, in text that no server has parsed.

The forms are those of vLLM 0.36's reasoning parsers, and a few older ones.
"""

import re
from itertools import islice
from typing import NamedTuple

_THINK = r"(?:(?:seed:|mm:|ifm\|)?think(?:ing|_fast|_faster|:\w+)?|thought)"
# What opens each form, and what ends it.
_FORMS = (
    (rf"<{_THINK}>", rf"</{_THINK}>"),  # Qwen, DeepSeek, GLM and most others
    (r"\[THINK\]", r"\[/THINK\]"),  # Magistral
    (r"<\|START_THINKING\|>", r"<\|END_THINKING\|>"),  # Command
    (r"<\|channel>(?:thought\n)?", r"<channel\|>"),  # Gemma
    (r"◁think▷", r"◁/think▷"),  # Kimi's two
    (r"<\|open\|> ?think ?<\|sep\|>", r"<\|(?:close\|> ?think|open\|> ?response) ?<\|sep\|>"),
    (r"<\|plamo:begin_think:plamo\|>", r"<\|plamo:end_think:plamo\|>"),
    (r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>"),
    (r"<ctrl1>", r"<ctrl2>"),  # Ergo
    (r"(?:<\|message_model\|>)?<\|content_thinking\|>", r"<\|content_text\|>"),  # Inkling
    (  # gpt-oss
        r"(?:<\|start\|>assistant)?<\|channel\|>(?:analysis|commentary)",
        r"<\|channel\|>final ?(?:<\|constrain\|>\w+)?<\|message\|>",
    ),
    # These may have lost their special tokens, so their ends are plain words.
    (r"analysis(?=[A-Z]|(?s:.*?)assistantfinal)", r"assistantfinal"),  # gpt-oss
    (r"(?:<\|start\|>assistant\s*)?to=self", r"to=user(?:<\|message\|>)?"),  # Muse
    (r"Here(?:'s| is) my thought process:", r"Here(?:'s| is) my response:"),  # Granite
)
_UNMISTAKABLE = _FORMS[:-3]
_OPENING = re.compile(r"\s*(?:" + "|".join(f"({opening})" for opening, _ in _FORMS) + ")")
_CLOSING = re.compile("|".join(closing for _, closing in _UNMISTAKABLE))
# An answer may begin as those forms do: with a common sentence, or with a line of code.
_COMMON_WORDS = re.compile(r"\s*(?:Here|analysis\w*(?: ?=|[(\[]|\.\w)|to=self(?![\w\s<]))")
_MARKER = "|".join(f"({opening})|{closing}" for opening, closing in _UNMISTAKABLE)
# What some forms put around the answer.
_BEFORE_ANSWER = (
    r"\s*(?:<answer>\n|<response>|<\|START_(?:RESPONSE|TEXT)\|>|<\|open\|>response<\|sep\|>"
    r"|<\|begin_of_solution\|>)?\s*"
)
_AFTER_ANSWER = (
    r"(?:\n</answer>|\n?</response>|<\|END_(?:RESPONSE|TEXT)\|>|<\|close\|>\w+<\|sep\|>|<turn\|>"
    r"|<\|(?:return|end|eot|end_message|content_model_end_sampling|end_of_solution)\|>)+\s*\Z"
)
# What stands before a marker that Markdown sets apart: as code, a quotation or an item of a list.
_SET_APART = re.compile(r"\s{2,}|\t|\s*(?:>\s*|(?:[-*+]|\d+[.)])\s+)")
_BRACKETS = [*zip("([“‘「（", ")]”’」）", strict=True), ("<code>", "</code>")]
_LONGEST_ENDING = 100
_MOST_QUOTED = 50  # Markers in one text.


class Split(NamedTuple):
    thinking: str  # With its markers.
    answer: str
    unopened: bool = False  # Only its end is marked, as where the chat template opened it.


def is_plain(text: str) -> bool:
    """True of most texts with no thinking, and far quicker to see than a marker."""
    tagged = "<" in text or "◁" in text or ("[" in text and "THINK]" in text)
    return not (tagged or text.lstrip().startswith(("analysis", "to=self", "Here")))


def split(
    text: str, *, cut_off: bool = False, unopened_end: int | None = None, expected: bool = False
) -> Split:
    """`cut_off` says that the token limit may have ended the text in the middle of its thinking.

    `unopened_end` is where thinking ends if the text opens none. Without it, `end_of_unopened`
    guesses that, by whether a marker is `expected`.
    """
    end, unopened = 0, False
    while opened := _OPENING.match(text, end):
        assert opened.lastindex
        if end and opened.lastindex > len(_UNMISTAKABLE):  # Words after thinking are the answer.
            break
        closed = re.compile(_FORMS[opened.lastindex - 1][1]).search(text, opened.end())
        if not closed:
            if not cut_off and _COMMON_WORDS.match(text, end):
                break
            return Split(text, "")
        # Cut short, "analysis" and the next word look like any text.
        end, unopened = closed.end(), closed[0] == "assistantfinal"
    if not end:
        end = end_of_unopened(text, expected=expected) if unopened_end is None else unopened_end
        if not end:
            return Split("", text)
        unopened = True
    before = re.compile(_BEFORE_ANSWER).match(text, end)
    assert before
    last_words = max(before.end(), len(text) - _LONGEST_ENDING)
    after = re.compile(_AFTER_ANSWER).search(text, last_words)
    if after and "</" in after[0] and "<" not in before[0]:  # The answer's own tag.
        after = None
    return Split(text[:end], text[before.end() : after and after.start()], unopened)


def is_blank(thinking: str) -> bool:
    """A model that was told not to think still writes an empty block."""
    return len(thinking) < _LONGEST_ENDING and not re.sub(_MARKER, "", thinking).strip()


def sounds_like_thinking(text: str) -> bool:
    """Only a reason to look closer. Nothing is cut from a text for it."""
    openings = r"(Okay|Alright|Hmm|First|So),|We (need|are)|The user|Let me|.{0,12}[Tt]hinking"
    return bool(re.match(openings, text.lstrip()))


def end_of_first_closing(text: str) -> int:
    """Or 0, if it has no closing marker."""
    found = None if is_plain(text) else _CLOSING.search(text)
    return found.end() if found else 0


def end_of_unopened(text: str, *, expected: bool = False) -> int:
    """Where the first closing marker ends that the text neither opened nor quotes, or 0.

    One that is not `expected` is also passed over where Markdown or punctuation sets it apart.
    """
    if not end_of_first_closing(text):
        return 0
    opened = 0
    for marker in islice(re.finditer(_MARKER, text), _MOST_QUOTED):
        before, after = text[: marker.start()], text[marker.end() :]
        if _is_code(before, after):
            continue
        if marker.lastindex:
            opened += 1
        elif opened:
            opened -= 1
        elif before.endswith(" ") and re.match(r" [a-z]|[.,]", after):  # In a sentence.
            continue
        elif expected or not _is_set_apart(before, after):
            return marker.end()
    return 0


def _is_code(before: str, after: str) -> bool:
    """Thinking often leaves a backtick open, so one must close after the marker too."""
    if before.count("```") % 2 and after.count("```") % 2:
        return True
    line, rest = before.rpartition("\n")[2], after.partition("\n")[0]
    return any(line.count(quote) % 2 and rest.count(quote) % 2 for quote in '`"') or (
        line.endswith("'") and rest.startswith("'")
    )


def _is_set_apart(before: str, after: str) -> bool:
    """A model closes its thinking at the margin, or straight after its last words."""
    line, rest = before.rpartition("\n")[2], after.partition("\n")[0]
    return bool(
        _SET_APART.fullmatch(line)
        or (before.count("~~~") % 2 and after.count("~~~") % 2)
        or (line.endswith(" ") and re.match(r" \||[:;?!)]", rest))  # A table or a sentence.
        or any(line.endswith(left) and rest.startswith(right) for left, right in _BRACKETS)
        or (line.count("**") % 2 and line.endswith("**") and rest.startswith("**"))
    )
