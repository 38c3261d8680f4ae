"""Running one job: generate, make deltas, buffer them, write them."""
