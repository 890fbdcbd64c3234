"""Our Python API, with no tuning."""

import mtbench
from benchmarks.drivers.job import read_job, report

job = read_job()
result = mtbench.run(
    [f"{model}@{job.server}" for model in job.models],
    judge=f"openai:{job.judge}",
    benchmark=job.benchmark,
    out=job.out,
    **job.options,
)
report(sum(result.models[model].judged for model in job.models))
