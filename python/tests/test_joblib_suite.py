"""joblib's own tests of `Parallel`, as far as they take a backend. conftest.py leaves out the other backends."""

import importlib

import pytest

# The backend must be registered before joblib's tests list the backends.
importlib.import_module("troc")
suite = importlib.import_module("joblib.test.test_parallel")
suite.PARALLEL_BACKENDS.append("troc")

pytestmark = [
    pytest.mark.usefixtures("grid", "_troc_in_other_processes"),
    pytest.mark.filterwarnings("ignore:.*(have been cancelled|but not used):UserWarning"),
]


@pytest.fixture(scope="module")
def _troc_in_other_processes(tmp_path_factory):
    """Some tests name the backend inside loky's workers, which would not import troc by themselves."""
    folder = tmp_path_factory.mktemp("startup")
    (folder / "sitecustomize.py").write_text("import troc\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder))
        yield


globals().update({name: test for name, test in vars(suite).items() if name.startswith("test_")})
# Its calls append to a list in a `multiprocessing.Manager`, whose socket no other machine or sandbox can reach.
del globals()["test_dispatch_multiprocessing"]
