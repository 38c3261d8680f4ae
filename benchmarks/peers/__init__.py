"""What tokenq is compared with."""
