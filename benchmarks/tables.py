"""Results as Markdown, ready for docs/benchmarks.md."""

from collections.abc import Iterable, Sequence


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print each row as soon as it is measured."""
    print(f"\n### {title}\n")
    print(_line(header))
    print(_line(["---"] * len(header)), flush=True)
    for row in rows:
        print(_line(row), flush=True)


def seconds(value: float) -> str:
    return f"{value:.2f} s" if value < 10 else f"{value:.1f} s"


def target(text: str, met: bool) -> str:
    return f"{text}: {'met' if met else '**missed**'}"


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
