"""Headless Firefox, through WebDriver. Playwright can drive only a build of its own."""

import shutil
from contextlib import contextmanager

from selenium import webdriver

from . import tools


@contextmanager
def firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location = shutil.which("firefox-esr") or shutil.which("firefox")
    options.add_argument("--headless")
    options.enable_bidi = True
    # Without names or a proxy, Firefox cannot call its makers.
    options.set_preference("network.dns.disabled", True)
    options.set_preference("network.proxy.type", 0)
    service = webdriver.FirefoxService(executable_path=str(tools() / "geckodriver"))
    errors = []
    with webdriver.Firefox(options, service) as driver:
        driver.script.add_javascript_error_handler(errors.append)
        yield driver
    assert errors == []
