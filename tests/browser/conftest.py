import pytest
from browsers import WIDE, Browser
from lab import UNCONFINED, Lab
from page import Page


def pytest_addoption(parser):
    parser.addoption(
        "--all-in-firefox", action="store_true", help="run every test in Firefox, and none in Chromium"
    )


def pytest_generate_tests(metafunc):
    is_core = metafunc.definition.get_closest_marker("core")
    by_default = ["chromium", "firefox"] if is_core else ["chromium"]
    names = ["firefox"] if metafunc.config.getoption("--all-in-firefox") else by_default
    metafunc.parametrize("browser_name", names)


def pytest_collection_modifyitems(items):
    """One browser runs at a time."""
    items.sort(key=lambda item: item.callspec.params["browser_name"])


@pytest.fixture(scope="session")
def running_browsers():
    running = []
    yield running
    for browser in running:
        browser.quit()


@pytest.fixture
def browser(browser_name, running_browsers, tmp_path_factory):
    if running_browsers and running_browsers[0].name != browser_name:
        running_browsers.pop().quit()
    if not running_browsers:
        running_browsers.append(Browser(browser_name, tmp_path_factory.mktemp(browser_name)))
    return running_browsers[0]


@pytest.fixture
def lab(tmp_path_factory):
    # A node's socket needs a short path.
    lab = Lab(tmp_path_factory.mktemp("lab"))
    yield lab
    lab.close()


@pytest.fixture
def page(browser, lab):
    """A page that must log no error. It is closed before the lab's nodes are killed."""
    page = Page(browser)
    yield page
    print(f"--- the page\n{page.text()}")
    page.leave()
    browser.resize(*WIDE)
    assert page.unexpected_errors() == []


@pytest.fixture(scope="session")
def shared_owner(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("shared"))
    try:
        owner = lab.founder("owner", "--slots 0")
        lab.member("worker", owner, f"--slots 2 {UNCONFINED}")
        yield owner
    finally:
        lab.close()


@pytest.fixture
def owner(shared_owner, lab, page):
    """A node without slots that the page is signed in to. Its jobs run on `worker`, which has two slots."""
    shared_owner.files = lab.files
    page.sign_in(shared_owner)
    yield shared_owner
    for job in shared_owner.json("jobs"):
        if not job["ended"]:
            shared_owner.troc("cancel", job["id"])
