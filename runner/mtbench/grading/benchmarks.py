from mtbench.grading.loading import NO_LENGTH_CONTROL as NO_LENGTH_CONTROL  # TEMPORARY
from mtbench.grading.loading import baseline_file as baseline_file  # TEMPORARY
from mtbench.grading.loading import fetch_benchmark as fetch_benchmark  # TEMPORARY
from mtbench.grading.loading import for_grading as for_grading  # TEMPORARY
from mtbench.grading.loading import load_benchmark as load_benchmark  # TEMPORARY
from mtbench.questions.benchmarks import BENCHMARKS as BENCHMARKS  # TEMPORARY
from mtbench.questions.benchmarks import BenchmarkSpec as Official  # TEMPORARY

__all__ = ["Official"]  # TEMPORARY
