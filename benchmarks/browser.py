"""A real console and a real Chromium, for its benchmark and its tests."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def chromium_path() -> str | None:
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium_path(), args=QUIET)
        yield browser
        browser.close()


@contextmanager
def console(home: Path, *words: object) -> Iterator[tuple[subprocess.Popen[str], str]]:
    """Run `skysift view` for a user whose home folder is `home`, and yield its process and its address."""
    command = [sys.executable, "-m", "skysift", "view", "--no-browser", "--port", "0", *map(str, words)]
    environment = os.environ | {"HOME": str(home), "USERPROFILE": str(home)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment, cwd=home) as process:
        try:
            assert process.stdout is not None
            yield process, process.stdout.readline().split()[-1]
        finally:
            process.kill()
