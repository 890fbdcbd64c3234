from tests.questions.conftest import data, loaded, standard, write  # noqa: F401
