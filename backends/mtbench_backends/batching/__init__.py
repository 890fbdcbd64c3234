"""Calls at half price, whose replies come hours later."""
