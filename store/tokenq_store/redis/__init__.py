"""What is live: queues, leases, event logs and fresh results."""
