"""Debian's Chromium, which can reach loopback only."""

import shutil
from contextlib import contextmanager

import pytest

needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")


@contextmanager
def browser_page():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        only_loopback = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        context = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=only_loopback).new_context()
        context.set_default_timeout(120_000)
        yield context.new_page()
