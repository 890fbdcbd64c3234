"""Result rows in, numbers out. docs/numbers.md explains each method."""
