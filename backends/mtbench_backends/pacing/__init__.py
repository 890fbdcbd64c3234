"""When a call may be sent: rate limits, concurrency, retries and the budget."""
