"""What `run` and `report` print. Calm and short when all is well."""

from collections import defaultdict

from rich.console import Console

from mtbench.reports import summary_tables as tables
from mtbench.reports.layout import fits, say, table
from mtbench.reports.sentences import causes_of, lead_of, protocol_of, spending_of, title_of
from mtbench.statistics.types import Group, ModelSummary, Report
from mtbench.words import counted, some_of

# Every model has a line in the main table. Past this many, only the best get the other tables.
DETAILED = 12
MOST_GAPS = 40


def print_report(report: Report, console: Console) -> None:
    detailed: set[tuple[bool, str]] = set()
    for number, group in enumerate(report.groups):
        if number:
            say(console)
        models = _in_order(group, report.members(group))
        say(console, title_of(group), "bold")
        say(console, protocol_of(group), "dim")
        # A model that was judged both alone and in pairs has its answers described once.
        fresh = [model for model in models if (group.held_out, model.label) not in detailed]
        detailed |= {(group.held_out, model.label) for model in models}
        _print_group(group, models, fresh, console)
    _print_tables(console, tables.judges(report.judges))
    _print_closing(report, console)


def _in_order(group: Group, models: list[ModelSummary]) -> list[ModelSummary]:
    """Checkpoints stay in the order of their steps. Other models go from the best down."""
    if sum(model.step is not None for model in models) > 1:
        return models
    places = {label: place for place, label in enumerate(group.ranking)}
    return sorted(models, key=lambda model: places.get(model.label, len(places)))


def _print_group(
    group: Group, models: list[ModelSummary], fresh: list[ModelSummary], console: Console
) -> None:
    best = group.ranking[:1] if group.lead else []
    roomy = fits(console, tables.scores(models, with_turns=True))
    if group.mode == "pairwise":
        table(console, tables.games([m for m in models if m.label != group.baseline]), bold=best)
    elif group.mode == "single":
        table(console, tables.scores(models, with_turns=roomy), bold=best)
    else:
        table(console, tables.answers(models), bold=best)
    if lead := lead_of(group):
        say(console)
        say(console, lead, "bold")
    # A few questions say nothing about a category.
    few = [model for model in models if model.state != "dropped"]
    if len(few) > DETAILED:
        chosen = (group.ranking or [model.label for model in few])[:DETAILED]
        few = [model for model in few if model.label in chosen]
        which = f"{'best' if group.ranking else 'first'} {len(few)}"
        say(console, f"Details follow for the {which}; --only GLOB picks others.", "dim")
    if group.mode == "pairwise":
        _print_tables(console, tables.ratings(few), tables.matrix(group, few))
    else:
        _print_tables(console, tables.categories(few, with_turns=not roomy))
    if fresh:
        _print_tables(console, tables.checks(few), tables.stages(few))
    if len(fresh) > 1 and group.mode != "answers":
        broken = [model for model in fresh if model.empty or model.truncated]
        broken.sort(key=lambda model: -model.empty - model.truncated)
        heading = f"The {DETAILED} most affected" if len(broken) > DETAILED else "Model"
        _print_tables(console, tables.answers(broken[:DETAILED], heading) if broken else [])
    if counts := _counts(group, fresh):
        say(console)
        say(console, counts)
    if costs := tables.costs(group, few):
        table(console, costs)
        if group.frontier:
            cost = "dollars" if group.frontier_by == "dollars" else "tokens out"
            say(console, f"* No other is better on both quality and {cost}.", "dim")


def _print_tables(console: Console, *found: tables.Rows) -> None:
    for rows in filter(None, found):
        table(console, rows)


def _counts(group: Group, models: list[ModelSummary]) -> str:
    sentences = []
    if group.mode != "answers" and (answered := sum(model.answered for model in models)):
        empty, truncated = sum(m.empty for m in models), sum(m.truncated for m in models)
        # Imported answers do not say whether they were truncated.
        known = f", {truncated} truncated" if truncated or any(m.cost.calls for m in models) else ""
        sentences.append(f"Of {counted(answered, 'answer')}: {empty} empty{known}.")
    if group.games:
        sentences.append(
            f"The judge changed its mind with the order in {group.order_flips} of "
            f"{counted(group.games, 'game')} ({group.order_flips / group.games:.0%}); "
            "those are ties."
        )
    if group.asked_again:
        sentences.append(f"The judge was asked again for {counted(group.asked_again, 'verdict')}.")
    if group.conflicting:
        sentences.append(
            f"Several ratings stood in {counted(group.conflicting, 'verdict')}; the last was taken."
        )
    return " ".join(sentences)


def _print_closing(report: Report, console: Console) -> None:
    models = [*report.models.values(), *report.held_out.values()]
    # Those that a rerun would simply do come last, so that no failure is pushed out of sight.
    models.sort(key=lambda model: all(gap.state == "missing" for gap in model.gaps))
    whose: dict[str, list[str]] = defaultdict(list)
    for model in models:
        for cause in causes_of(model):
            whose[cause].append(model.label)
    gaps = [f"{some_of(labels)}: {cause}" for cause, labels in whose.items()]
    if len(gaps) > MOST_GAPS:
        gaps[MOST_GAPS:] = [f"and {len(gaps) - MOST_GAPS} more; --json names every item"]
    outcome = {
        3: "Incomplete: work remains. The same `mtbench run` command does only what is missing.",
        4: "Incomplete: some items cannot be scored. They are left out of every number above.",
    }
    spending = spending_of(report)
    if report.advice or gaps or report.problems or spending or report.status:
        say(console)
    for line in report.advice:
        say(console, line, prefix="Note: ")
    for line in gaps:
        say(console, line, "yellow", prefix="Missing: ")
    for line in report.problems:
        say(console, line, "red", prefix="Error: ")
    if spending:
        say(console, spending)
    if report.status:
        say(console, outcome[report.status], "bold yellow")
