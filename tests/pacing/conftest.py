from tests.wire.conftest import activity, clock, network, no_real_provider, serve  # noqa: F401
