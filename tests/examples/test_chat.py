"""The chat page in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from harness.gateway import Gateway
from harness.processes import free_port
from tokenq_worker.engines.fake import expected_text

pytestmark = pytest.mark.slow
MARKUP = "<img src=x onerror=\"document.title='run'\"><b>bold</b>"
PATIENT = {"timeout": 60_000}


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser.new_page(viewport={"width": 800, "height": 600})
        browser.close()


def ask(page, question):
    page.get_by_label("Message").fill(question)
    page.get_by_role("button").click()


def test_an_answer_survives_a_reload_its_worker_and_its_gateway(stack, run_flask, page):
    worker, port = stack.worker("--step", "0.2", lease=1, wait=False), free_port()
    settings = {"api_keys": "the-key", "cors_origins": f"http://127.0.0.1:{port}"}
    gateway = Gateway(stack, **settings)
    page.goto(run_flask("chat/app.py", port, GATEWAY_URL=gateway.url, GATEWAY_KEY="the-key"))
    worker.wait_for_phase("ready")
    answer, beginning = page.locator(".assistant"), expected_text(MARKUP, 3)

    ask(page, MARKUP)
    expect(answer).to_contain_text(beginning, **PATIENT)
    page.reload()
    expect(answer).to_contain_text(beginning, **PATIENT)
    assert "the-key" not in page.evaluate("JSON.stringify(sessionStorage)")

    worker.kill()
    gateway.kill()
    expect(page.get_by_role("status")).to_have_text("Reconnecting…", **PATIENT)
    expect(page.get_by_role("button")).to_be_disabled()
    stack.worker(lease=1, wait=False)
    Gateway(stack, gateway.port, **settings)
    expect(page.get_by_role("button")).to_be_enabled(**PATIENT)
    assert answer.text_content() == expected_text(MARKUP, 400)

    page.reload()
    assert page.locator("#chat p").all_text_contents() == [MARKUP, expected_text(MARKUP, 400)]
    ask(page, "!invalid")
    expect(page.get_by_role("status")).to_contain_text("the script refuses it", **PATIENT)


def test_markup_from_the_model_stays_text(served, run_flask, page):
    job = served.client.submit(prompt=MARKUP, echo=True, max_tokens=2)
    port = free_port()
    gateway = Gateway(served, cors_origins=f"http://127.0.0.1:{port}")
    page.goto(run_flask("chat/app.py", port))
    state = {"messages": [], "events": f"{gateway.url}/v1/jobs/{job.id}/events"}
    page.evaluate("state => sessionStorage.setItem('chat', JSON.stringify(state))", state)
    for _ in ("streamed", "from the saved chat"):
        page.reload()
        expect(page.locator(".assistant")).to_have_text(job.result(60).text, **PATIENT)
        expect(page.get_by_role("button")).to_be_enabled(**PATIENT)
        assert (page.locator("#chat p *").count(), page.title()) == (0, "tokenq chat")
    assert job.result().text.startswith(MARKUP)
    gateway.kill()
