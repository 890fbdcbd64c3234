from mtbench.folder.comparing import find_both as sides  # TEMPORARY
from mtbench.folder.comparing import refuse_one_answer as refuse_one_answer  # TEMPORARY
from mtbench.folder.comparing import refuse_replaced as refuse_replaced  # TEMPORARY
from mtbench.folder.comparing import same_model_in as alike  # TEMPORARY
from mtbench.folder.select import Found as Side  # TEMPORARY

__all__ = ["Side", "alike", "refuse_one_answer", "refuse_replaced", "sides"]  # TEMPORARY
