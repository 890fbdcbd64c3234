import pytest

from tests.batching.batch_lab import PROVIDERS, batch_lab_at, scores


@pytest.fixture(params=PROVIDERS)
def anywhere(request, tmp_path):
    with batch_lab_at(request.param, tmp_path) as lab:
        yield lab


@pytest.fixture
def lab(request, tmp_path):
    with batch_lab_at(getattr(request, "param", "openai"), tmp_path) as lab:
        yield lab


@pytest.fixture(scope="session")
def clean(tmp_path_factory):
    """The scores of the models "a" and "b" at full price, by provider: not all take a seed."""
    found = {}

    def of(lab, *labels):
        if (provider := lab.judge.provider) not in found:
            with batch_lab_at(provider, tmp_path_factory.mktemp("clean")) as other:
                other.judge.intercept = None
                found[provider] = scores(other.run(other.model("a"), other.model("b")))
        return {label: found[provider][label] for label in labels}

    return of
