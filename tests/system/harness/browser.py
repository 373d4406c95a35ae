"""The status page in headless Chromium, driven as an operator drives it."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from . import ROOT, eventually

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
]
PHONE = {"viewport": {"width": 320, "height": 640}, "has_touch": True, "is_mobile": True}
NARROW = {"viewport": {"width": 900, "height": 900}}
DESK = {"viewport": {"width": 1280, "height": 900}}


class StatusPage:
    def __init__(self, tab):
        self.tab = tab

    def text(self, selector):
        return self.tab.locator(selector).inner_text()

    def texts(self, selector):
        return self.tab.locator(selector).all_inner_texts()

    def rows(self, table):
        """Each row by its columns' headings. A cell is its first line."""
        script = """table => {
            const line = cell => cell.innerText.split("\\n")[0].trim();
            const headings = [...table.querySelectorAll("thead th")].map(cell => cell.textContent);
            return [...table.querySelectorAll("tbody tr:not(.detail)")].map(row =>
                Object.fromEntries([...row.cells].map((cell, at) => [headings[at], line(cell)])));
        }"""
        return self.tab.locator(f"#{table}").evaluate(script)

    def column(self, table, heading):
        return [row[heading] for row in self.rows(table)]

    def figures(self, section):
        """The large numbers of a section, by their names."""
        return dict(zip(self.texts(f"#{section} dt"), self.texts(f"#{section} b")))

    def stages(self):
        """How many topics are in each stage that has any."""
        counts = zip(self.texts("#stages span"), self.texts("#stages b"))
        return {stage: int(count) for stage, count in counts if count not in ("0", "–")}

    def copy(self, selector):
        """Presses the copy button inside an element, and returns what the clipboard then holds."""
        self.tab.context.grant_permissions(["clipboard-read", "clipboard-write"])
        self.tab.locator(f"{selector} button.copy").first.click()
        eventually(lambda: self.text("#copied") == "Copied")
        return self.tab.evaluate("navigator.clipboard.readText()")

    def barriers(self):
        """What axe-core finds against WCAG and its own best practices, in the light and the dark scheme."""
        self.tab.evaluate((ROOT / "target/node/node_modules/axe-core/axe.min.js").read_text())
        found = []
        for scheme in ("light", "dark"):
            self.tab.emulate_media(color_scheme=scheme)
            results = self.tab.evaluate("axe.run({ preload: false })")
            assert results["passes"]
            for rule in results["violations"]:
                found += [
                    (scheme, rule["id"], node["html"], node["failureSummary"]) for node in rule["nodes"]
                ]
        return found

    def await_verdict(self, verdict):
        eventually(lambda: self.text("#verdict") == verdict, timeout=120)


@contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "these tests need Chromium on PATH"
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=QUIET) as running,
    ):
        yield running


@contextmanager
def browser():
    """Yields a function that opens a process's page. No page may have had an error in the end."""
    errors = []

    def note(message):
        # A stopped process is part of some tests. A breach of the Content-Security-Policy is not.
        if message.type == "error" and "net::ERR_" not in message.text:
            errors.append(message.text)

    with chromium() as running:

        def open_page(process, device=DESK):
            tab = running.new_context(**device).new_page()
            tab.on("pageerror", errors.append)
            tab.on("console", note)
            tab.goto(process.url)
            tab.wait_for_selector("#data")
            return StatusPage(tab)

        yield open_page
    assert errors == []
