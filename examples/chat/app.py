"""A chat page that reads each answer straight from the gateway. See ../README.md to run it.

This server holds the API key. The page gets a token that reads one job and does nothing else.
"""

import os

import httpx
from flask import Flask, request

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
    job = gateway.post("/v1/jobs", json=fields).raise_for_status().headers["Location"]
    token = gateway.post(f"{job}/token", params={"ttl": 3600}).raise_for_status().json()["token"]
    return {"events": f"{GATEWAY}{job}/events?token={token}"}


@app.errorhandler(httpx.HTTPStatusError)
def refused(error):
    return error.response.json(), error.response.status_code


@app.errorhandler(httpx.TransportError)
def unreachable(error):
    return {"error": {"message": "The gateway does not answer."}}, 502
