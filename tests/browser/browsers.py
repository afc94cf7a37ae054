"""Starting headless browsers that can reach nothing but 127.0.0.1."""

import os
import shutil

from selenium import webdriver
from selenium.webdriver.remote.command import Command

WIDE = (1280, 1400)
CHROMIUM_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
]
FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "toolkit.telemetry.enabled": False,
    "browser.download.folderList": 2,
    "browser.download.alwaysOpenPanel": False,
}

# Selenium Manager would download drivers and send statistics.
os.environ.update(SE_OFFLINE="true", SE_AVOID_STATS="true")


def _program(name):
    path = shutil.which(name)
    assert path, f"{name} is not on the PATH; .ci/run installs it"
    return path


def _start_chromium(downloads, environment):
    options = webdriver.ChromeOptions()
    options.binary_location = _program("chromium")
    # Chromium has no sandbox for root, and will not start without being told so.
    for flag in CHROMIUM_FLAGS + (["--no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(flag)
    preferences = {
        "download.default_directory": str(downloads),
        "profile.default_content_setting_values.automatic_downloads": 1,
        "safebrowsing.enabled": False,
    }
    options.add_experimental_option("prefs", preferences)
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    options.unhandled_prompt_behavior = "ignore"
    return webdriver.Chrome(options, webdriver.ChromeService(_program("chromedriver"), env=environment))


def _start_firefox(downloads, environment):
    options = webdriver.FirefoxOptions()
    options.binary_location = _program("firefox-esr")
    options.add_argument("--headless")
    for name, value in (FIREFOX_PREFERENCES | {"browser.download.dir": str(downloads)}).items():
        options.set_preference(name, value)
    options.unhandled_prompt_behavior = "ignore"
    # Only BiDi makes Firefox's viewport as narrow as a phone.
    options.enable_bidi = True
    return webdriver.Firefox(options, webdriver.FirefoxService(_program("geckodriver"), env=environment))


class Browser:
    def __init__(self, name, folder):
        self.name = name
        self.downloads = folder / "downloads"
        self.downloads.mkdir()
        start = {"chromium": _start_chromium, "firefox": _start_firefox}[name]
        self.driver = start(self.downloads, os.environ | {"HOME": str(folder)})
        self.resize(*WIDE)

    def resize(self, width, height):
        if self.name == "chromium":
            metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
            self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        else:
            viewport = {"width": width, "height": height}
            self.driver.browsing_context.set_viewport(
                context=self.driver.current_window_handle, viewport=viewport
            )

    def logged_errors(self):
        """The errors in the console since the last call. Only Chromium gives them."""
        return (
            [entry["message"] for entry in self.driver.get_log("browser")] if self.name == "chromium" else []
        )

    def quit(self):
        """Selenium's own `quit` may wait ten seconds for its BiDi socket to close."""
        self.driver.execute(Command.QUIT)
        self.driver.service.stop()
