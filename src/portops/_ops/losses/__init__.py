"""Losses, with one value for each example."""
