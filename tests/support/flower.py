"""Flower as a program, and a browser on it."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import httpx
from playwright.sync_api import expect, sync_playwright

from harness.processes import Process, free_port
from tests.support.command import TOKENQ

expect.set_options(timeout=30_000)


class Flower(Process):
    def __init__(self, stack, *flags, **settings):
        argv = [*TOKENQ, "flower", "--port", port := free_port(), *flags]
        super().__init__(argv, stack.folder / f"flower-{port}.log", stack.env(**settings))
        stack.own(self).wait_for(lambda: "Flower is at" in self.log, timeout=60)
        self.url = re.search(r"Flower is at (\S+)", self.log)[1]
        self.password = settings.get("flower_password") or re.search(r"(\S+)\)", self.log)[1]
        self.credentials = {"username": "tokenq", "password": self.password}

    def ask(self, path, method="GET"):
        auth = ("tokenq", self.password)
        return httpx.request(method, self.url + path, auth=auth, timeout=30)

    def tasks(self):
        return self.ask("/api/tasks").json()

    def workers(self):
        listed = self.ask("/workers?json=1").json()["data"]
        return {worker["hostname"]: worker["status"] for worker in listed}

    def wait_for_state(self, job, state):
        self.wait_for(lambda: self.tasks().get(job.id, {}).get("state") == state)


def in_browser(flower, visit):
    """On a thread, because Playwright's event loop would be in the way of async tests."""

    def browse():
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            visit(browser.new_page(base_url=flower.url, http_credentials=flower.credentials))

    with ThreadPoolExecutor() as pool:
        pool.submit(browse).result()
