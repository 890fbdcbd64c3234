from tests.runs.conftest import lab  # noqa: F401
