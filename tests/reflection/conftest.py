import importlib.util
import sys
from pathlib import Path

import pytest

from whyloop.analysis import connect


@pytest.fixture(scope="session")
def planted():
    spec = importlib.util.spec_from_file_location("planted_sums", Path(__file__).with_name("planted.py"))
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(scope="session")
def sql():
    """A function of a store, which gives a function from queries to rows."""

    def opened(store):
        connection = connect(store)
        return lambda query: connection.sql(query).fetchall()

    return opened
