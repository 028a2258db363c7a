from functools import cache

import pytest

from .programs import find_program


@pytest.fixture(scope="session")
def program():
    """Gives a program's path. The first run fetches those that are not on the PATH."""
    return cache(find_program)
