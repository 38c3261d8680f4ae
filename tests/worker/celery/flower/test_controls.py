"""Every control of every page, in a real browser, behind a sub-path."""

import re

import pytest
from playwright.sync_api import expect

from harness.processes import wait_until
from tests.support.flower import Flower, in_browser
from tokenq.batch import Batch
from tokenq_store.redis import stats

pytestmark = pytest.mark.slow

MODEL = "org/<b>m</b> #?"
BATCH = "<img src=x onerror=alert(1)>.jsonl"
MARKER = "private-marker"
ENDLESS = {"prompt": MARKER, "max_tokens": 10**5, "tenant": "ann"}


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def go(page, tab):
    page.get_by_role("link", name=tab, exact=True).click()


def use_overview(page, stack):
    client, source = stack.client, stack.folder / "in.txt"
    source.write_text(f"{MARKER}\n{MARKER} 2\n")
    Batch(stack.folder / BATCH, client).run(source)
    page.reload()
    expect(page.locator("#batches tbody")).to_contain_text(f"{BATCH} {MODEL} 2 / 2")
    expect(page.locator("#legend")).to_have_text(MODEL)
    page.get_by_label("By tenant").check()
    expect(page.locator("#legend")).to_contain_text("earlier")
    page.locator(".plot").first.hover()
    expect(page.locator(".readout").first).to_be_visible()
    page.get_by_label("5 min").check()
    expect(page.locator("#legend")).not_to_contain_text("earlier")

    button(page, f"Pause {MODEL}").click()
    expect(page.locator("#findings")).to_contain_text(f"{MODEL} is paused")
    expect(page.locator("#workers .phase")).to_have_text(["paused"] * 2)
    assert page.locator("main img, #lists b, #legend b").count() == 0


def use_tasks(page, running, waiting, earlier):
    rows, search = page.locator("#tasks-table tbody tr"), page.get_by_role("searchbox")
    go(page, "Tasks")
    expect(rows.first).to_contain_text(re.compile(rf"{waiting[-1].id}.*PENDING.*\d\d:\d\d"))
    page.get_by_text("Next").click()
    expect(page.locator("#tasks-table_info")).to_contain_text("Showing 16")
    page.get_by_label("Tasks per page").select_option("30")
    expect(rows).to_have_count(len(waiting) + 3)
    page.locator("th", has_text="Received").first.click()
    expect(rows.last).to_contain_text(waiting[-1].id)
    for name, shown in {
        "Queued": ["PENDING"] * len(waiting),
        "Succeeded": ["SUCCESS"] * 2,
        **{state: ["No tasks"] for state in ("Failed", "Retried", "Revoked")},
        "Started": [re.compile(rf"{running.id}.*STARTED.*\d m?s")],
    }.items():
        with page.expect_response("**/datatable"):
            button(page, name).click()
        expect(rows).to_contain_text(shown)
        expect(button(page, name)).to_have_attribute("aria-pressed", "true")
    button(page, "All").click()
    expect(rows).to_have_count(len(waiting) + 3)

    search.fill(earlier.id)
    expect(rows).to_have_count(1)
    page.get_by_role("link", name=earlier.id).click()
    expect(page.locator("h1")).to_contain_text("REVOKED")
    expect(page.get_by_role("button")).to_have_count(0)


def use_workers(page, stack, running, leaving):
    go(page, "Workers")
    go(page, running.info().runs[-1].worker)
    go(page, running.id)
    button(page, "Terminate").click()
    expect(page.locator("h1")).to_contain_text("REVOKED")
    assert running.status() == "cancelled"

    go(page, "Workers")
    go(page, leaving.name)
    expect(page.get_by_role("button")).to_have_text(["Shut down"])
    page.once("dialog", lambda dialog: dialog.accept())
    button(page, "Shut down").click()
    expect(page.get_by_role("status")).to_contain_text("no longer taking jobs")
    expect(page.get_by_role("button")).to_have_count(0)
    assert leaving.wait() == 0


def test_every_control_works_and_then_a_job_runs(own_stack, own_redis):
    stack, client = own_stack, own_stack.client
    client.register_model(MODEL)
    (earlier := client.submit(prompt=MARKER, job_id="name:earlier")).cancel()
    step = client.run(stats.add({})).step - 200
    rows = {"model": {MODEL: {"tokens": 500}}, "tenant": {"earlier": {"tokens": 500}}}
    client.run(stats.add(rows, step=step))
    workers = [stack.worker("--step", "0.02", model=MODEL, wait=False) for _ in range(2)]
    flower = Flower(stack, "--url-prefix", "/ops/flower/")
    flower.wait_for(lambda: sum(flower.workers().values()) == 2, 60)
    running = client.submit(**ENDLESS)
    next(running.stream_text())

    def visit(page):
        requested, errors = [], []
        page.on("response", lambda answer: requested.append((answer.url, answer.status)))
        page.on("pageerror", errors.append)
        page.goto(flower.url)
        use_overview(page, stack)
        waiting = [client.submit(prompt=MARKER) for _ in range(16)]
        flower.wait_for_state(waiting[-1], "PENDING")
        use_tasks(page, running, waiting, earlier)
        page.goto(f"{flower.url}/task/{waiting[0].id}")
        button(page, "Cancel").click()
        wait_until(lambda: waiting[0].status() == "cancelled")
        use_workers(page, stack, running, workers[0])
        go(page, "Broker")
        button(page, f"Resume {MODEL}").click()
        assert waiting[1].result().status == "completed"

        page.set_viewport_size({"width": 360, "height": 700})
        for tab in ("Workers", "Broker", "Overview"):
            go(page, tab)
            page.wait_for_load_state()
            assert page.evaluate("document.documentElement.scrollWidth") <= 360
            assert MARKER not in page.content()
        assert [url for url, _ in requested if not url.startswith(flower.url)] == []
        assert [url for url, status in requested if status >= 400] == []
        assert errors == []

        own_redis.kill()
        expect(page.get_by_role("alert")).to_contain_text("Redis is away")
        for path in ("/workers", "/tasks", f"/task/{running.id}", "/api/task/info/x"):
            answer = flower.ask(path)
            assert (answer.status_code, "Redis is away" in answer.text) == (503, True)
        own_redis.start()

    in_browser(flower, visit)
    assert client.submit(prompt="a").result().status == "completed"
