"""Constraints as grammars for llguidance. Nothing in this package imports vLLM.

A grammar steers the model by every keyword of a schema that can be followed token by token. The
finished answer is then validated against the whole schema.
"""
