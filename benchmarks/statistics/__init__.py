"""Seeded simulations that check the statistics, built on published judgments."""
