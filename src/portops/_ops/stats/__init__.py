"""Probability distributions, which `portops.stats` offers."""
