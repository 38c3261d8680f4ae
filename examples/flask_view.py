"""Flask views that queue a job, report on it and stream its text. See README.md to run them."""

from flask import Flask, Response, request, url_for
from pydantic import ValidationError

import tokenq

app = Flask(__name__)
app.config.update(TRUSTED_HOSTS=["localhost", "127.0.0.1"], MAX_CONTENT_LENGTH=1_000_000)
client = tokenq.Client()  # one for the process: it is safe across threads and forks


@app.post("/answers")
def ask():
    question = request.json.get("question") if isinstance(request.json, dict) else None
    if not question:
        return {"error": "Send a JSON object with a question."}, 400
    job = client.submit(
        messages=[{"role": "user", "content": question}],
        max_tokens=100,
        idempotency_key=request.headers.get("Idempotency-Key"),
    )
    return {"id": job.id}, 202, {"Location": url_for("answer", job_id=job.id)}


@app.get("/answers/<job_id>")
def answer(job_id):
    # Check here, and below, that the job is this user's.
    job = client.job(job_id)
    if not (status := job.status()).ended:
        return {"status": status}
    try:
        return {"status": status, "text": job.result().text}
    except tokenq.JobError as error:
        return {"status": status, "error": str(error)}


@app.get("/answers/<job_id>/text")
def text(job_id):
    job = client.job(job_id)
    job.status()  # an unknown id raises here, while it can still be a 404
    headers = {"X-Content-Type-Options": "nosniff", "X-Accel-Buffering": "no"}
    return Response(job.stream_text(), mimetype="text/plain", headers=headers)


@app.errorhandler(tokenq.TokenqError)
@app.errorhandler(ValidationError)
def refused(error):
    statuses = {
        ValidationError: 400,
        tokenq.InvalidRequest: 400,
        tokenq.JobNotFound: 404,
        tokenq.JobConflict: 409,
        tokenq.QueueFull: 429,
    }
    if type(error) not in statuses:  # its message may name Redis's address
        app.logger.error("%s", error)
        return {"error": "Try again later."}, 503
    return {"error": str(error)}, statuses[type(error)]
