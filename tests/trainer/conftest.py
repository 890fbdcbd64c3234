from tests.serving.conftest import machine  # noqa: F401
