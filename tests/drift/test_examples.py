import doctest

import pytest

from specwatch import features, strata
from specwatch.drift import detector, sequential


@pytest.mark.parametrize("module", [detector, sequential, features, strata])
def test_the_examples_in_the_docstrings_run(module):
    result = doctest.testmod(module)
    assert (result.failed, result.attempted > 0) == (0, True)
