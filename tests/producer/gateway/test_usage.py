"""What a request that was given up has cost."""

from itertools import islice

from harness.gateway import data_of


def test_a_closed_stream_counts_the_tokens_that_were_generated(http):
    request = {"prompt": "a", "max_tokens": 10**6, "stream": True, "return_token_ids": True}
    with http.stream("POST", "/v1/completions", json=request) as response:
        seen = sum(len(c["choices"][0]["token_ids"]) for c in islice(data_of(response), 10))
    result = http.get(f"/v1/jobs/{response.headers['x-job-id']}?wait=30").json()
    assert (result["status"], result["choices"]) == ("cancelled", [])
    assert result["usage"]["completion_tokens"] >= seen >= 10
