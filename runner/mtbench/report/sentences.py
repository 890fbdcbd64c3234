"""The sentences that every form of a report shares. They are not yet escaped for any of them."""

from mtbench.report.text import dollars, number, span
from mtbench.statistics.advice import counted, some_of
from mtbench.statistics.types import Gap, Group, ModelSummary, Report
from mtbench_backends.calls import Usage

# From this many, the best one's luck is worth a warning.
MANY_CANDIDATES = 5


def title_of(group: Group) -> str:
    kind = {"single": "Scores", "pairwise": "Pairwise", "answers": "Answers"}[group.mode]
    kind += f" against {group.baseline}" if group.baseline else ""
    kind += " on held-out questions" if group.held_out else ""
    return f"{kind}, judged by {group.judge}" if group.judge else f"{kind}, with no judge"


def protocol_of(group: Group) -> str:
    parts = [f"{part.capitalize()}: {name}." for part, name in group.names.items() if name]
    repeats = {"samples": "answers for each turn", "judge_samples": "verdicts for each answer"}
    settings = [f"answers of up to {group.protocol['max_tokens']} tokens"]
    settings += [
        f"{count} {what}"
        for part, what in repeats.items()
        if (count := group.protocol.get(part, "1")) != "1"
    ]
    parts.append(f"Settings: {', '.join(settings)}.")
    if group.official:
        parts.insert(0, "The official MT-Bench protocol.")
    elif group.departures:
        parts.insert(0, f"Not the official MT-Bench protocol: {'; '.join(group.departures)}.")
    return " ".join(parts)


def lead_of(group: Group) -> str:
    """Which model is best, and whether that is beyond noise. Empty with no two to compare."""
    if (lead := group.lead) is None:
        return ""
    form = {"rating": ".0f", "checks": ".1%"}.get(group.measure or "", ".2f")
    gap = number(lead.difference.value, f"+{form}") + (" Elo" if group.measure == "rating" else "")
    if lead.difference.interval:
        gap += f" (95% interval {span(lead.difference.interval, f'+{form}')})"
    if lead.beyond_noise:
        verdict = f"{lead.best} is best, beyond noise: {gap} over {lead.runner_up}."
    else:
        verdict = f"No clear winner: {lead.best} is first, {gap} over {lead.runner_up}"
        alone = lead.within_noise == [lead.runner_up]
        close = (
            "which is within noise"
            if alone
            else f"and within noise of {some_of(lead.within_noise)}"
        )
        verdict += f", {close}."
    if len(group.labels) >= MANY_CANDIDATES and not group.held_out:
        verdict += f" As the best of {len(group.labels)}, its own figure is likely a little high."
    return verdict


def gaps_of(model: ModelSummary, named: int = 12) -> list[str]:
    """What is missing or failed, and why."""
    if model.doubt:
        return [f"{model.label} has no score, since its answers are in doubt: {model.doubt}"]
    return [f"{model.label}: {_gap(gap, named)}" for gap in model.gaps]


def _gap(gap: Gap, named: int) -> str:
    against = f" against {gap.opponent}" if gap.opponent else ""
    if gap.state == "missing":
        return f"{counted(gap.count, 'item')}{against} {gap.cause}"
    items = some_of([f"{item.question} turn {item.turn}" for item in gap.items], named)
    return f"no {gap.stage}{against} for {counted(gap.count, 'item')} ({items}): {gap.cause}"


def spending_of(report: Report) -> str:
    """This command's calls, and what the run folder saved it."""
    new = [spending.new for spending in report.spending.values()]
    cached = [spending.cached for spending in report.spending.values()]
    made, found = (sum(usage.calls for usage in usages) for usages in (new, cached))
    sentence = f"This command made {counted(made, 'call')}" + (f" ({_amount(new)})" if made else "")
    if found:
        sentence += f"; {found:,} came from the cache, which saved {_amount(cached)}"
    return f"{sentence}." if made or found else ""


def _amount(usages: list[Usage]) -> str:
    tokens = counted(sum(usage.input_tokens + usage.output_tokens for usage in usages), "token")
    known = sum(usage.dollars or 0.0 for usage in usages)
    if not known:
        return tokens
    unpriced = any(usage.dollars is None for usage in usages)
    return f"{tokens} and {dollars(known)}{' where the price is known' if unpriced else ''}"
