"""OpenAI's API, with the additions and defaults of `vllm serve`."""
