"""The chat page in headless Chromium."""

import re

import pytest
from playwright.sync_api import expect

from harness.gateway import Gateway
from harness.processes import ROOT, free_port
from harness.stack import MODEL
from tokenq_worker.engines.fake import expected_text

pytestmark = pytest.mark.slow
MARKUP = "<img src=x onerror=\"document.title='run'\"><b>bold</b>"
PATIENT = {"timeout": 60_000}


@pytest.fixture
def gateway(stack, run_flask, page):
    """With the origins that the README gives, and the page open as `localhost`."""
    port, readme = free_port(), (ROOT / "examples/README.md").read_text()
    origins = re.search(r"TOKENQ_CORS_ORIGINS=(\S+)", readme)[1].replace("5000", str(port))
    stack.client.register_model(MODEL)
    gateway = Gateway(stack, api_keys="the-key", cors_origins=origins)
    gateway.origins = origins
    run_flask("chat/app.py", port, GATEWAY_URL=gateway.url, GATEWAY_KEY="the-key")
    page.goto(f"http://localhost:{port}")
    return gateway


def button(page, name):
    return page.get_by_role("button", name=name)


def ask(page, question):
    page.get_by_label("Message").fill(question)
    button(page, "Send").click()


def says(page, text):
    expect(page.get_by_role("status")).to_contain_text(text, **PATIENT)


def ends(page, note):
    expect(page.locator("#chat p").last).to_have_attribute("data-note", note, **PATIENT)


def bubbles(page):
    return page.locator("#chat p").all_text_contents()


def test_an_answer_survives_a_reload_its_worker_and_its_gateway(stack, gateway, page):
    worker = stack.worker("--step", "0.2", lease=1, wait=False)
    page.goto(page.url.replace("localhost", "127.0.0.1"))
    answer, beginning = page.locator(".assistant"), expected_text(MARKUP, 3)

    ask(page, MARKUP)
    expect(answer).to_contain_text(beginning, **PATIENT)
    page.reload()
    expect(answer).to_contain_text(beginning, **PATIENT)
    assert "the-key" not in page.evaluate("JSON.stringify(localStorage)")
    other = page.context.new_page()
    other.goto(page.url)
    expect(other.locator(".assistant")).to_contain_text(beginning, **PATIENT)

    worker.kill()
    gateway.kill()
    says(page, "Reconnecting…")
    expect(button(page, "Send")).to_be_disabled()
    stack.worker(lease=1, wait=False)
    Gateway(stack, gateway.port, api_keys="the-key", cors_origins=gateway.origins)
    for tab in (page, other):
        ends(tab, "Cut off at the length limit.")
        assert bubbles(tab) == [MARKUP, expected_text(MARKUP, 400)]
    page.reload()
    assert bubbles(page) == [MARKUP, expected_text(MARKUP, 400)]
    button(other, "New chat").click()
    expect(page.locator("#chat p")).to_have_count(0, **PATIENT)


def test_it_says_what_became_of_an_answer_and_leaves_the_reader_alone(stack, gateway, page):
    page.set_viewport_size({"width": 360, "height": 400})
    ask(page, "early")
    says(page, "Waiting for a worker…")
    button(page, "Stop").click()
    says(page, "Stopped.")
    expect(page.get_by_label("Message")).to_have_value("early")

    stack.worker("--step", "0.1", wait=False)
    chat, answer, lines = page.locator("#chat"), page.locator(".assistant").last, "line\n" * 30
    page.get_by_label("Message").fill(lines)
    page.keyboard.press("Shift+Enter")
    page.keyboard.type("end")
    page.keyboard.press("Enter")
    expect(answer).to_have_text(re.compile(".{60}"), **PATIENT)
    says(page, "Answering…")
    assert bubbles(page)[0] == f"{lines}\nend"
    assert chat.evaluate("e => e.scrollHeight - e.scrollTop - e.clientHeight") < 2
    chat.evaluate("e => e.scrollTop = 50")
    expect(answer).to_have_text(re.compile(f".{{{len(answer.text_content()) + 40}}}"), **PATIENT)
    button(page, "Stop").click()
    ends(page, "Stopped.")
    assert chat.evaluate("e => e.scrollTop") == 50

    ask(page, "again")
    expect(page.locator(".assistant").nth(1)).not_to_be_empty(**PATIENT)
    [running] = stack.client.jobs(status="running")
    stack.client.job(running.job_id).cancel()
    ends(page, "Cancelled.")

    ask(page, "once more")
    says(page, "Answering…")
    [running] = stack.client.jobs(status="running")
    button(page, "New chat").click()
    assert stack.client.job(running.job_id).result(60).status == "stopped"
    assert bubbles(page) == []


def test_only_the_long_message_is_refused_and_markup_stays_text(stack, gateway, page):
    stack.worker("--max-model-len", "1000", wait=False)
    ask(page, "word " * 5000)
    says(page, "context")
    page.get_by_label("Message").evaluate("e => { e.value = 'word '.repeat(220000) }")
    button(page, "Send").click()
    says(page, "over 1 MB")
    ask(page, "Hi")
    ends(page, "Cut off at the length limit.")
    assert bubbles(page) == ["Hi", expected_text("Hi", 400)]

    body = {"prompt": MARKUP, "echo": True, "max_tokens": 2}
    http = gateway.client("the-key")
    job = http.post("/v1/jobs", json=body).headers["location"]
    events = f"{gateway.url}{job}/events?token={http.post(f'{job}/token').json()['token']}"
    state = {"messages": [], "answer": {"events": events}}
    page.evaluate("state => localStorage.setItem('chat', JSON.stringify(state))", state)
    for _ in ("streamed", "from the saved chat"):
        page.reload()
        expect(button(page, "Send")).to_be_enabled(**PATIENT)
        assert bubbles(page) == [MARKUP + expected_text(MARKUP, 2)]
        assert (page.locator("#chat p *").count(), page.title()) == (0, "tokenq chat")


def test_a_chat_on_real_vllm(real_stack, run_flask, page):
    port = free_port()
    gateway = Gateway(real_stack, cors_origins=f"http://127.0.0.1:{port}")
    page.goto(run_flask("chat/app.py", port, GATEWAY_URL=gateway.url))
    ask(page, "word " * 10_000)
    says(page, "context")
    ask(page, "Count from 1 to 200.")
    expect(page.locator(".assistant")).not_to_be_empty(**PATIENT)
    button(page, "New chat").click()
    expect(button(page, "Send")).to_be_enabled()
    assert bubbles(page) == []
    gateway.kill()
