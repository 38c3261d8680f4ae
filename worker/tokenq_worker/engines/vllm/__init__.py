"""vLLM as an engine: the only code that imports it or torch. Importing this does not."""
