"""Which variables, flags and JSON keys are taken to hold a secret."""

import re

# `max_tokens`, `stop_token_ids` and TOKENIZERS_PARALLELISM hold none, but HF_TOKEN_2 does.
SECRET_NAME = re.compile(r"(?i:key|token\b|secret|password|credential|auth|bearer)|TOKEN_")
