"""CPython's own tests of executors, from Debian's libpython3.11-testsuite."""

import cloudpickle
import pytest
import troc
from test import test_concurrent_futures as suite

pytestmark = pytest.mark.usefixtures("grid")

# The package `test` does not travel with an interpreter.
cloudpickle.register_pickle_by_value(suite)


class WithTroc(suite.ExecutorMixin):
    executor_type = troc.Executor


class TestExecutor(WithTroc, suite.ExecutorTest, suite.BaseTestCase):
    pass


class TestWait(WithTroc, suite.WaitTests, suite.BaseTestCase):
    pass


class TestAsCompleted(WithTroc, suite.AsCompletedTests, suite.BaseTestCase):
    pass


class TestShutdown(WithTroc, suite.ExecutorShutdownTest, suite.BaseTestCase):
    # These three import the executor's class from `concurrent.futures`. test_lifetime.py checks what they check.
    test_interpreter_shutdown = None
    test_submit_after_interpreter_shutdown = None
    test_hang_gh83386 = None
