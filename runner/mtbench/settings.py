"""What a run can be told. Each field is a flag, a key of the config file and an API argument."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from os import PathLike
from typing import TYPE_CHECKING, Annotated, Any, Literal

from msgspec import Meta

from mtbench.benchmark.settings import BenchmarkSettings
from mtbench.benchmark.types import JUDGE_MAX_TOKENS, MAX_TOKENS
from mtbench_backends.model import Dollars, ModelSettings
from mtbench_backends.serving.settings import ServingSettings

if TYPE_CHECKING:
    from mtbench_backends.calls import Reply, Request
    from mtbench_backends.function import Function

    Written = str | PathLike[str] | Function | Callable[[Request], Awaitable[str | Reply]]
    Location = str | PathLike[str]
else:  # What msgspec validates: paths have become text by then, and functions pass as they are.
    Written = Any
    Location = str

Role = Literal["candidate", "judge", "helper"]  # A helper writes references or serves a cascade.

MAX_SAMPLES = 100
SUGGESTED_JUDGES = (
    "MT-Bench's original judge is retired, so there is no default. Current ones include "
    "--judge openai:gpt-6.1-terra and --judge anthropic:claude-sonnet-5-6."
)


def _count(description: str, most: int = 10**8) -> Meta:
    return Meta(ge=1, le=most, description=description)


def _amount(description: str) -> Meta:
    return Meta(ge=0, le=1e9, description=description)


def _help(description: str) -> Meta:
    return Meta(description=description)


class ModelTable(ModelSettings, frozen=True, kw_only=True):
    """A `[model.NAME]` table of the config file."""

    system: str = ""
    # Naming these two makes NAME a COPE cascade.
    small: Written = ""
    large: Written = ""
    # The highest perplexity at which the small model's first, and then second, answer is kept.
    thresholds: tuple[float, float] = (1.5, 1.5)


@dataclass(frozen=True)
class RunSettings(BenchmarkSettings, ServingSettings):
    models: Sequence[Written] = ()
    _: KW_ONLY
    judge: Annotated[Written | None, _help("The judge. With none, only answer.")] = None
    out: Annotated[Location, _help("The run folder. Using it again resumes.")] = "mtbench-run"
    config: Annotated[Location | None, _help("A TOML file of these options.")] = None
    only: Annotated[
        Sequence[str], _help("With no MODEL, judge only the labels that match this glob.")
    ] = ()

    max_tokens: Annotated[int, _count("The cap on each answer.")] = MAX_TOKENS
    judge_max_tokens: Annotated[int, _count("The cap on each judgment.")] = JUDGE_MAX_TOKENS
    samples: Annotated[int, _count("Answers to each question.", MAX_SAMPLES)] = 1
    judge_samples: Annotated[int, _count("Judgments of each answer.", MAX_SAMPLES)] = 1

    baseline: Annotated[
        Written | None, _help("Judge every model against this model, or this stored label.")
    ] = None
    all_pairs: Annotated[bool, _help("Judge every model against every other.")] = False
    best: Annotated[
        Annotated[int, Meta(ge=1)] | None,
        _help("Find the best N, and stop judging models that are clearly behind."),
    ] = None

    watch: Annotated[bool, _help("Evaluate checkpoints as a trainer saves them.")] = False
    watch_idle: Annotated[float, _amount("Seconds with no new checkpoint that end a watch.")] = 3600

    max_cost: Annotated[Dollars | None, _help("The most dollars that this command may spend.")] = (
        None
    )
    gpu_hour_price: Annotated[Dollars | None, _help("Dollars for an hour of one GPU.")] = None

    # Shorthands for the commonest keys of `model`: plain for candidates, `judge_` for the judge.
    key_env: Annotated[str | None, _help("The variable that holds the NAME@URL models' key.")] = (
        None
    )
    concurrency: Annotated[int | None, _help("The most requests in flight to a server.")] = None
    timeout: Annotated[float | None, _help("Seconds for one attempt at any call.")] = None
    wait: Annotated[float | None, _help("Seconds to wait for any server to come up.")] = None
    judge_key_env: Annotated[str | None, _help("The variable that holds the judge's key.")] = None
    judge_concurrency: Annotated[int | None, _help("The most judge requests in flight.")] = None
    judge_rpm: Annotated[int | None, _help("The judge's requests a minute.")] = None
    judge_tpm: Annotated[int | None, _help("The judge's tokens a minute.")] = None
    judge_effort: Annotated[str | None, _help("The judge's reasoning effort.")] = None
    judge_extra: Annotated[
        dict[str, Any] | None, _help("More fields for the judge's requests, as JSON.")
    ] = None
    judge_price: Annotated[
        tuple[float, float] | None, _help("The judge's dollars a million input and output tokens.")
    ] = None

    # By a model's label, its name, or the text that it was written as. Not a flag.
    model: dict[str, dict[str, Any]] = field(default_factory=dict)

    def shorthands(self, role: Role) -> dict[str, Any]:
        given = {"timeout": self.timeout, "wait": self.wait}
        if role != "helper":
            prefix = "judge_" if role == "judge" else ""
            names = ModelSettings.__struct_fields__
            given |= {n: getattr(self, prefix + n) for n in names if hasattr(self, prefix + n)}
        return {name: value for name, value in given.items() if value is not None}
