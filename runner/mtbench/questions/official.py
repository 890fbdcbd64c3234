from mtbench.questions.benchmarks import MT_BENCH_PROMPTS as PROMPTS  # TEMPORARY
from mtbench.questions.benchmarks import MT_BENCH_QUESTIONS as QUESTIONS  # TEMPORARY
from mtbench.questions.benchmarks import MT_BENCH_REFERENCES as REFERENCES  # TEMPORARY

__all__ = ["PROMPTS", "QUESTIONS", "REFERENCES"]  # TEMPORARY
