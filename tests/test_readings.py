"""No folder is read otherwise than before, unless that was meant. `python -m tests.readings` stores a new reading."""

import pytest

from tests import readings


def assert_as_stored(name, top, globs):
    found = {case: readings.reading_of(folder) for case, folder in readings.folders(top, globs).items()}
    assert found == readings.stored(name)


@pytest.mark.slow
def test_our_cases():
    assert_as_stored("ours", readings.TESTS, readings.OURS)


def test_the_corpus(shared):
    assert_as_stored("corpus", shared, readings.OUTSIDE)
