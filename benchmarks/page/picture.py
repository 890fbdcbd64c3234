"""Make docs/report.png from a simulated training run: python -m benchmarks.page.picture"""

import json
import math
import tempfile
from pathlib import Path

import mtbench
from benchmarks.page.browser import chromium
from benchmarks.simulator import Simulator
from mtbench import report

PICTURE = Path(__file__).parents[2] / "docs" / "report.png"
TASKS = {
    "writing": "Write a product note about {}.",
    "support": "A customer's order of {} is late. Reply to them.",
    "extraction": "List the parts of {} as JSON.",
    "planning": "Plan a week's production of {}.",
    "teaching": "Explain to a child how {} work.",
}
GOODS = (  # noqa: SIM905
    "kettles tents bicycles lamps kites clocks pumps radios ladders stoves locks boats scales "
    "drills fans pens"
).split()
# Each run's mean score after a share of its training. The second overfits.
RUNS = {
    "sft": lambda done: 6.3 - 2.8 * math.exp(-3.5 * done),
    "dpo": lambda done: 7.7 - 7.5 * (done - 0.62) ** 2,
}
STEPS = range(500, 6001, 500)


def simulate(run: Path) -> None:
    questions = run.with_name("shop-questions.jsonl")
    rows = [
        {
            "question_id": f"{category}-{goods}",
            "category": category,
            "turns": [task.format(goods), "Now make it half as long."],
        }
        for category, task in TASKS.items()
        for goods in GOODS
    ]
    questions.write_text("\n".join(map(json.dumps, rows)))
    quality = {
        f"{name}/checkpoint-{step}": curve(step / STEPS[-1])
        for name, curve in RUNS.items()
        for step in STEPS
    }
    with Simulator(quality=quality).running() as simulator:
        models = [f"{name}@{simulator.url}" for name in quality]
        judge = f"simulator=judge@{simulator.url}"
        assert mtbench.run(models, judge=judge, questions=str(questions), out=run).complete


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        run, path = Path(scratch, "simulated-run"), Path(scratch, "report.html")
        simulate(run)
        report(run, html=path)
        with chromium() as browser:
            page = browser.new_page(
                viewport={"width": 1180, "height": 1005}, device_scale_factor=1.5
            )
            page.goto(path.as_uri())
            page.screenshot(path=PICTURE)


if __name__ == "__main__":
    main()
