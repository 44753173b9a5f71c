"""Real Chromium, pointed at servers that the tests start on loopback."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from support import ADMIN_TOKEN

FLAGS = [
    "--no-sandbox",
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
]
TIMEOUT_MS = 120_000
"""It only stops a broken test from hanging."""


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session: Playwright keeps an event loop running, which `asyncio.run` in other tests refuses."""
    path = shutil.which("chromium")
    if not path:
        assert "FACTORLINE_TEST_STRICT" not in os.environ, "The console's tests need chromium."
        pytest.skip("chromium is not installed")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=FLAGS) as running:
        yield running


@pytest.fixture
def visit(browser):
    """Open a page of a server's console. The test fails on any error in the browser but the `refusals` it names."""
    errors = []
    requests = []
    contexts = []

    def open_page(server, address="", *, signed_in=False, refusals=(), **options):
        def record_message(message):
            if message.type == "error" and not any(f"status of {status}" in message.text for status in refusals):
                errors.append(message.text)

        origin = str(server.base_url)
        context = browser.new_context(base_url=origin, locale="en-GB", **options)
        contexts.append(context)
        context.set_default_timeout(TIMEOUT_MS)
        page = context.new_page()
        page.on("console", record_message)
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("request", lambda request: requests.append((origin, request.url)))
        if signed_in:
            page.add_init_script(f"sessionStorage.setItem('factorline-key', '{ADMIN_TOKEN}')")
        page.goto(f"/#/{address}")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert errors == []
    assert [url for origin, url in requests if not url.startswith(origin) or ADMIN_TOKEN in url] == []
