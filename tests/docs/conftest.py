from tests.runs.conftest import lab  # noqa: F401
from tests.serving.conftest import machine  # noqa: F401
