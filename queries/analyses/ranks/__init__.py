"""The ranks as one job: who waits for whom. No two hosts' clocks are compared."""
