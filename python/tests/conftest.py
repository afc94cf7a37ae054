import contextlib
import shutil

import pytest
from nodes import Grid


@contextlib.contextmanager
def _grid_in(folder):
    grid = Grid(folder)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TROC_HOME", str(grid.submitter.home))
            yield grid
    finally:
        grid.close()
        # Each home holds a copy of the tests' environment.
        for node in grid.nodes:
            shutil.rmtree(node.home, ignore_errors=True)


@pytest.fixture(scope="session")
def grid(tmp_path_factory):
    """A submitter, and a node `worker` with five slots."""
    with _grid_in(tmp_path_factory.mktemp("grid")) as grid:
        grid.add("worker", "--slots", "5")
        yield grid


@pytest.fixture
def own_grid(grid, tmp_path_factory):
    """A submitter alone, for a test that adds, stops or kills nodes."""
    with _grid_in(tmp_path_factory.mktemp("own-grid")) as own:
        yield own


def pytest_collection_modifyitems(items):
    """Of joblib's tests, only those that use the backend `troc` are kept."""

    def is_for_other_backend(item):
        values = getattr(item, "callspec", None) and item.callspec.params.values()
        names = [value if isinstance(value, str) else type(value).__module__ for value in values or []]
        return item.path.name == "test_joblib_suite.py" and not {"troc", "troc._joblib"} & set(names)

    items[:] = [item for item in items if not is_for_other_backend(item)]
