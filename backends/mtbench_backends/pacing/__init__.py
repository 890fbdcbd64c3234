"""When a call may leave: limits, room, retries, the budget and the cap."""
