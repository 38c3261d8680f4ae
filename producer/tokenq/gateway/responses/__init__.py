"""OpenAI's Responses API. A response is a job whose record also has its settings and its input."""
