"""Starts Redis, workers, gateways and `vllm serve`, for the tests and the benchmarks."""
