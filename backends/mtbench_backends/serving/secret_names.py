"""Which variables, flags and JSON keys are taken to hold a secret."""

import re

# What is kept out of messages and rows. `max_tokens` and `stop_token_ids` hold none.
SECRET_NAME = re.compile(r"key|token\b|secret|password|credential|auth|bearer", re.IGNORECASE)
# What a server does not inherit. It takes whole words, since NCCL_IB_PKEY must reach vLLM.
SECRET_VARIABLE = re.compile(
    r"(^|_)(API_?KEY|KEY|TOKEN|SECRET|PASSWORD|CREDENTIALS?)(_|$)", re.IGNORECASE
)
