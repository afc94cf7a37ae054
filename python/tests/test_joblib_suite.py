"""joblib's own tests of `Parallel`, as far as they take a backend. conftest.py leaves out the other backends."""

import importlib

import pytest

# The backend must be registered before joblib's tests list the backends.
importlib.import_module("troc")
suite = importlib.import_module("joblib.test.test_parallel")
suite.PARALLEL_BACKENDS.append("troc")

pytestmark = pytest.mark.usefixtures("grid")

globals().update({name: test for name, test in vars(suite).items() if name.startswith("test_")})
