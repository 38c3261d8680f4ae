"""Flower, set up for tokenq."""
