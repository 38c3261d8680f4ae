"""What the worker needs from an engine, and the engines that provide it."""
