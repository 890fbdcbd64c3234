from mtbench.questions.load import QuestionSettings as BenchmarkSettings  # TEMPORARY

__all__ = ["BenchmarkSettings"]  # TEMPORARY
