"""What tokenq adds inside vLLM's own processes: the engine core, and those that run the model."""
