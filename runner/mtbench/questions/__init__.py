"""What is asked and how it is graded: pure functions and data, with no network."""
