"""A chat page that reads each answer straight from the gateway. See ../README.md to run it.

This server holds the API key. The page gets a token that reads one job and does nothing else.
"""

import os
from urllib.parse import quote

import httpx
from flask import Flask, request, url_for

GATEWAY = os.environ.get("GATEWAY_URL", "http://127.0.0.1:8000")
KEY = os.environ.get("GATEWAY_KEY", "unused")

app = Flask(__name__)
app.config.update(TRUSTED_HOSTS=["localhost", "127.0.0.1"], MAX_CONTENT_LENGTH=1_000_000)
gateway = httpx.Client(base_url=GATEWAY, headers={"Authorization": f"Bearer {KEY}"}, timeout=30)


@app.get("/")
def page():
    return app.send_static_file("index.html")


@app.post("/ask")
def ask():
    # Check here that the user is signed in.
    if not (isinstance(request.json, dict) and "messages" in request.json):
        return {"error": {"message": "Send a JSON object with messages."}}, 400
    fields = {"messages": request.json["messages"], "max_tokens": 400, "priority": "interactive"}
    fields["outputs"] = ["finish_reason"]  # so that the page can tell an answer that is cut off
    job_id = gateway.post("/v1/jobs", json=fields).raise_for_status().json()["job_id"]
    job = f"/v1/jobs/{job_id}"
    token = gateway.post(f"{job}/token", params={"ttl": 3600}).raise_for_status().json()["token"]
    return {
        "events": f"{GATEWAY}{job}/events?token={token}",
        "stop": url_for("stop", job_id=job_id),
    }


@app.post("/stop/<job_id>")
def stop(job_id):
    # Check here that the job is this user's.
    gateway.post(f"/v1/jobs/{quote(job_id)}/stop").raise_for_status()
    return {}


@app.errorhandler(413)
def too_long(error):
    return {"error": {"message": "The chat is over 1 MB. Send less, or start a new one."}}, 413


@app.errorhandler(httpx.HTTPStatusError)
def refused(error):
    return error.response.json(), error.response.status_code


@app.errorhandler(httpx.TransportError)
def unreachable(error):
    return {"error": {"message": "The gateway does not answer."}}, 502
