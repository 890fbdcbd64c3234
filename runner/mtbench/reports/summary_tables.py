"""A Report's tables, as rows of text with the headings first. An empty table has no rows."""

from mtbench.reports.text import dollars, number, span
from mtbench.statistics.types import Cost, Estimate, Group, Interval, ModelSummary, Share
from mtbench.words import names_in

Rows = list[list[str]]
Models = list[ModelSummary]

# Beyond these, a table is no longer read; --json and --html still hold everything.
MOST_CATEGORIES = 30
MOST_OPPONENTS = 12


def scores(models: Models, *, with_turns: bool) -> Rows:
    turns = _turns(models) if with_turns else []
    return [["Model", "Score", "95% interval", *(f"Turn {turn}" for turn in turns), "Judged"]] + [
        [
            m.label,
            ("partial " if m.state == "dropped" else "") + number(m.score),
            span(m.interval),
            *(number(m.turns.get(turn)) for turn in turns),
            f"{m.judged} of {m.expected}",
        ]
        for m in models
    ]


def games(models: Models) -> Rows:
    return [["Model", "Wins", "Ties", "Losses", "Win rate", "Adjusted"]] + [
        [
            m.label,
            *(str(count) for count in (m.wins, m.ties, m.losses)),
            _rate(m.win_rate, m.win_rate_interval),
            _rate(m.adjusted_win_rate, m.adjusted_win_rate_interval),
        ]
        for m in models
    ]


def ratings(models: Models) -> Rows:
    return [["Model", "Rating", "Style-controlled", "Judged"]] + [
        [
            m.label,
            _rating(m.rating),
            _rating(m.style_controlled_rating),
            f"{m.games} of {m.games_expected}",
        ]
        for m in models
    ]


def matrix(group: Group, models: Models) -> Rows:
    """Opponents are numbered, since their names would not fit."""
    labels = [m.label for m in models]
    if group.baseline or not 2 < len(group.labels) <= MOST_OPPONENTS:
        return []
    rows = [["Adjusted win rate against", *(str(n) for n in range(1, len(labels) + 1))]]
    for n, label in enumerate(labels, 1):
        records = [group.matrix[label].get(opponent) for opponent in labels]
        rates = [record.adjusted_win_rate if record else None for record in records]
        rows.append([f"{n} {label}", *(number(r.value if r else None, ".0%") for r in rates)])
    return rows


def answers(models: Models, heading: str = "Model") -> Rows:
    return [[heading, "Answered", "Empty", "Truncated"]] + [
        [m.label, f"{m.answered} of {m.answers_expected}", str(m.empty), str(m.truncated)]
        for m in models
    ]


def categories(models: Models, *, with_turns: bool) -> Rows:
    turns = _turns(models) if with_turns else []
    names = sorted(names_in(m.categories for m in models))
    names = names if 1 < len(names) <= MOST_CATEGORIES else []
    cells = {
        m.label: [
            number(score) for score in (*map(m.turns.get, turns), *map(m.categories.get, names))
        ]
        for m in models
    }
    return _either_way("Category", [*(f"Turn {turn}" for turn in turns), *names], cells)


def _turns(models: Models) -> list[str]:
    turns = sorted(names_in(m.turns for m in models), key=int)
    return turns if 1 < len(turns) <= MOST_CATEGORIES else []


def checks(models: Models) -> Rows:
    names = names_in(m.checks for m in models)
    names = names[1:] if len(names) == 2 else names  # "all" would only repeat the one check.
    cells = {m.label: [_share(m.checks.get(name)) for name in names] for m in models}
    return _either_way("Check", [check_title(name) for name in names], cells)


def check_title(name: str) -> str:
    titles = {"all": "all checks", "valid_json": "valid JSON", "exact": "exact answer"}
    return titles.get(name, name.replace(":", " ", 1))


def stages(models: Models) -> Rows:
    names = sorted(names_in(m.stages for m in models))
    cells = {m.label: [_share(m.stages.get(name)) for name in names] for m in models if m.stages}
    return _either_way("Ended at stage", names, cells)


def costs(group: Group, models: Models) -> Rows:
    if not any(m.cost.calls for m in models):
        return []
    quality = {"score": "Score", "rating": "Adjusted", "checks": "Checks", None: ""}[group.measure]
    rows = [["Model", quality, *_COST_HEADINGS, ""]]
    for m in models:
        mark = "*" if m.label in group.frontier else ""
        rows.append([m.label, _quality(group, m), *_cost(m.cost), mark])
    return rows


def judges(costs_by_judge: dict[str, Cost]) -> Rows:
    rows = [[name, f"{c.calls:,}", *_cost(c)] for name, c in costs_by_judge.items() if c.calls]
    return [["Judge", "Calls", *_COST_HEADINGS], *rows] if rows else []


_COST_HEADINGS = ["Dollars", "Tokens in", "Tokens out", "Latency"]


def _cost(cost: Cost) -> list[str]:
    latency = "-" if cost.latency is None else f"{cost.latency:.2f} s"
    tokens = [number(count, ",") for count in (cost.input_tokens, cost.output_tokens)]
    return [dollars(cost.dollars), *tokens, latency]


def _quality(group: Group, model: ModelSummary) -> str:
    if group.measure == "rating":
        is_baseline = model.label == group.baseline
        return "baseline" if is_baseline else number(model.adjusted_win_rate, ".1%")
    if group.measure == "checks":
        return number(model.checks["all"].share if model.checks else None, ".1%")
    return number(model.score) if group.measure else ""


def _either_way(kind: str, names: list[str], cells: dict[str, list[str]]) -> Rows:
    """A few models make the columns, and many make the rows."""
    if not names:
        return []
    rows = [[label, *row] for label, row in cells.items()]
    if len(cells) > 3:
        return [["Model", *names], *rows]
    return [list(column) for column in zip([kind, *names], *rows, strict=True)]


def _share(share: Share | None) -> str:
    return "-" if share is None else f"{share.share:.1%} of {share.total}"


def _rate(value: float | None, interval: Interval | None) -> str:
    bounds = f" ({100 * interval[0]:2.0f}-{100 * interval[1]:2.0f})" if interval else ""
    return number(value, ".1%") + bounds


def _rating(rating: Estimate | None) -> str:
    if rating is None:
        return "-"
    margin = f" +/-{rating.interval[1] - rating.value:3.0f}" if rating.interval else " " * 7
    return f"{rating.value:.0f}{margin}"
