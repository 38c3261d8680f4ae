"""The contract between producers and workers: requests, events, results, keys and scripts."""
