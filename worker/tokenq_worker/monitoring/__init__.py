"""Probes, metrics, and watching the engine and Redis."""
