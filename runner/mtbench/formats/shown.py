from mtbench.formats.judged_answers import JudgedAnswers as JudgedAnswers  # TEMPORARY
from mtbench.formats.judged_answers import answers_shown as answers_shown  # TEMPORARY
from mtbench.formats.judged_answers import differ as differ  # TEMPORARY
from mtbench.formats.judged_answers import in_prompt as in_prompt  # TEMPORARY
from mtbench.formats.judged_answers import (
    without_shortened_prompts as without_shortened_prompts,
)  # TEMPORARY

__all__ = [
    "JudgedAnswers",
    "answers_shown",
    "differ",
    "in_prompt",
    "without_shortened_prompts",
]  # TEMPORARY
