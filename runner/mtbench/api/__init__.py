"""The Python API: one function for each command. Each imports only what it uses."""
