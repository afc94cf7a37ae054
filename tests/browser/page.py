"""The dashboard in a browser, used as a person uses it."""

import contextlib
import itertools
import re

from lab import wait_until
from selenium.common import exceptions
from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By

# An element may be redrawn, or not be there yet.
NOT_READY = (
    exceptions.NoSuchElementException,
    exceptions.StaleElementReferenceException,
    exceptions.ElementNotInteractableException,
    exceptions.ElementClickInterceptedException,
)
COLLECT_ERRORS = """
    window.errors = [];
    addEventListener("error", (event) => window.errors.push(event.message));
    addEventListener("unhandledrejection", (event) => window.errors.push(`${event.reason}`));
    addEventListener("securitypolicyviolation", (event) => window.errors.push(event.violatedDirective));
"""
# Firefox's driver cannot pick a folder. So its files are picked, and get the paths that the browser would give them.
NAME_NEXT_FILES = """
    const name = (file, index) => Object.defineProperty(file, "webkitRelativePath", { value: arguments[0][index] });
    addEventListener("change", ({ target }) => [...target.files].forEach(name), { capture: true, once: true });
"""
# The page asks its node again at once when its tab is shown, which saves a test the pause between two rounds.
HURRY = "document.dispatchEvent(new Event('visibilitychange'))"
CHECKS_PER_HURRY = 4


class Page:
    def __init__(self, browser):
        self.browser = browser
        self.driver = browser.driver
        self.may_hurry = True
        # The preview of a form that is half filled in is refused.
        self._expected_errors = [r"/page/preview .* 400"]
        self._errors = []

    def sign_in(self, node, flags=""):
        self.open(node.dashboard_address(flags))
        self.sees("New job")

    def open(self, address):
        self.leave()
        self.driver.get(address)
        self.run(COLLECT_ERRORS)

    def leave(self):
        self._errors += self.run("return window.errors ?? []")
        self.driver.get("about:blank")

    def go(self, view):
        """Goes to a view, such as `jobs`, and waits until it has replaced the last."""
        self.run(
            "window.lastView = document.querySelector('.page'); location.hash = arguments[0]", f"#/{view}"
        )
        wait_until(f"{view} is shown", lambda: self.run("return !window.lastView.isConnected"))

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def texts(self, selector):
        """The text of each matching element, with its white space as single spaces."""
        script = "return [...document.querySelectorAll(arguments[0])].map((found) => found.innerText ?? '')"
        return [" ".join(text.split()) for text in self.run(script, selector)]

    def text(self, selector="body"):
        return "\n".join(self.texts(selector))

    def wait_until(self, what, holds):
        checks = itertools.count(1)

        def check():
            if self.may_hurry and next(checks) % CHECKS_PER_HURRY == 0:
                self.run(HURRY)
            with contextlib.suppress(*NOT_READY):
                return holds()

        return wait_until(what, check)

    def sees(self, text, selector="body"):
        self.wait_until(f"{selector} shows {text!r}", lambda: text in self.text(selector))

    def sees_match(self, pattern, selector="body"):
        return self.wait_until(
            f"{selector} matches {pattern!r}", lambda: re.search(pattern, self.text(selector))
        )

    def sees_exactly(self, texts, selector):
        self.wait_until(f"{selector} are {texts}", lambda: self.texts(selector) == texts)

    def _control(self, label, row):
        scope = f"//tr[td[starts-with(normalize-space(), '{row}')]]" if row else ""
        is_control = "self::a or self::button or self::summary"
        is_labelled = f"normalize-space() = '{label}' or @aria-label = '{label}'"
        is_not_covered = "ancestor::dialog or not(//dialog)"
        return self.driver.find_element(
            By.XPATH, f"{scope}//*[{is_control}][{is_labelled}][{is_not_covered}]"
        )

    def click(self, label, row=None):
        """Clicks the first link or button with this label. `row` is how a cell of its row starts."""
        self.wait_until(f"{label} takes a click", lambda: self._control(label, row).click() or True)

    def double_click(self, label):
        control = self.wait_until(f"{label} is there", lambda: self._control(label, None))
        ActionChains(self.driver).double_click(control).perform()

    def type(self, selector, text):
        """Replaces the text of a field."""

        def replace():
            field = self.driver.find_element(By.CSS_SELECTOR, selector)
            field.clear()
            field.send_keys(text)
            return True

        self.wait_until(f"{selector} takes text", replace)

    def fill(self, **fields):
        for name, text in fields.items():
            self.type(f"[name={name}]", text)

    def check(self, name):
        self.driver.find_element(By.NAME, name).click()

    def value(self, selector):
        return self.run("return document.querySelector(arguments[0])?.value", selector)

    def pick(self, picker, *paths):
        """Adds files, or one folder, to the form's picker `shared`, `each` or `table`."""
        is_folder = paths[0].is_dir()
        if is_folder and self.browser.name == "firefox":
            files = sorted(path for path in paths[0].rglob("*") if path.is_file())
            self.run(NAME_NEXT_FILES, [str(path.relative_to(paths[0].parent)) for path in files])
            is_folder, paths = False, files
        selector = f"[data-picker={picker}]" + (
            "[webkitdirectory]" if is_folder else ":not([webkitdirectory])"
        )
        chooser = self.wait_until(
            "the picker is there", lambda: self.driver.find_element(By.CSS_SELECTOR, selector)
        )
        chooser.send_keys("\n".join(map(str, paths)))

    def answer(self, accepts):
        """Answers the browser's own dialog, and gives its question."""

        def find_dialog():
            with contextlib.suppress(exceptions.NoAlertPresentException):
                return self.driver.switch_to.alert

        dialog = wait_until("the browser asks", find_dialog)
        question = dialog.text
        (dialog.accept if accepts else dialog.dismiss)()
        return question

    def downloaded(self, name):
        """Waits until a download is whole, and takes it out of the browser's folder."""
        path = self.browser.downloads / name

        def is_whole():
            is_partial = any(other.suffix in (".crdownload", ".part") for other in path.parent.iterdir())
            return not is_partial and path.exists() and path.stat().st_size > 0

        wait_until(f"{name} is downloaded", is_whole)
        content = path.read_bytes()
        path.unlink()
        return content

    def expect_error(self, pattern):
        self._expected_errors.append(pattern)

    def unexpected_errors(self):
        """The exceptions, breaches of the security policy and failed requests. Call it after `leave`."""
        errors = self._errors + self.browser.logged_errors()
        return [error for error in errors if not re.search("|".join(self._expected_errors), error)]
