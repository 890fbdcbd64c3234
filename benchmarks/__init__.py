"""Simulated servers, a bare client, drivers for other tools, and the timings that compare them."""
