from mtbench.running.model_names import ModelName as ModelName  # TEMPORARY
from mtbench.running.model_names import parse_name as parse_name  # TEMPORARY
