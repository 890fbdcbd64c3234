"""One script for each contender. Each takes a `Job` as JSON and runs in a process of its own."""
