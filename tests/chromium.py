"""The real browser."""

import importlib.util
import shutil

import pytest
from support import needs

QUIET = (
    "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"
)


@pytest.fixture(scope="module")
def browser():
    needs(importlib.util.find_spec("playwright"), "Playwright: pip install playwright")
    chromium = needs(shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET.split())
