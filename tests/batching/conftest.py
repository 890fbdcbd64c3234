import pytest

from tests.batching.desk import PROVIDERS, desk_at, scores


@pytest.fixture(params=PROVIDERS)
def anywhere(request, tmp_path):
    with desk_at(request.param, tmp_path) as desk:
        yield desk


@pytest.fixture
def desk(request, tmp_path):
    with desk_at(getattr(request, "param", "openai"), tmp_path) as desk:
        yield desk


@pytest.fixture(scope="session")
def clean(tmp_path_factory):
    """The scores of the models "a" and "b" at full price, by provider: not all take a seed."""
    found = {}

    def of(desk, *labels):
        if (provider := desk.judge.provider) not in found:
            with desk_at(provider, tmp_path_factory.mktemp("clean")) as other:
                other.judge.intercept = None
                found[provider] = scores(other.run(other.model("a"), other.model("b")))
        return {label: found[provider][label] for label in labels}

    return of
