"""What is kept on disk: append-only JSONL, its index, and the journal of calls."""
