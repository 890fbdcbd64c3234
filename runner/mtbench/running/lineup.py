from mtbench.running.model_factory import AnswersFile as AnswersFile  # TEMPORARY
from mtbench.running.model_factory import ModelFactory as Lineup  # TEMPORARY

__all__ = ["AnswersFile", "Lineup"]  # TEMPORARY
