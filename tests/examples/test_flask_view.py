import httpx
import pytest

from harness.processes import free_port
from tokenq_worker.engines.fake import expected_text


@pytest.mark.slow
def test_ask_stream_and_fetch(stack, run_flask):
    stack.client.register_model("scripted")
    url = run_flask("flask_view.py", free_port())
    with httpx.Client(base_url=url, timeout=60, trust_env=False) as http:
        answer = http.post("/answers", json={"question": "why"}).headers["location"]
        assert http.get(answer).json() == {"status": "queued"}
        stack.worker(wait=False)
        streamed = http.get(f"{answer}/text")
        assert streamed.headers["content-type"].startswith("text/plain")
        assert streamed.text == expected_text("why", 100)
        assert http.get(answer).json() == {"status": "completed", "text": streamed.text}
        assert http.get("/answers/none/text").status_code == 404
        assert http.post("/answers", json={"question": 7}).status_code == 400
