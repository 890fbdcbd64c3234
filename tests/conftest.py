import os

import pytest


@pytest.fixture(autouse=True)
def no_real_keys(monkeypatch):
    """A developer's own keys must never let a test reach a real provider."""
    for name in list(os.environ):
        if name.endswith("_API_KEY"):
            monkeypatch.delenv(name)
