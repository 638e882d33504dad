"""Reductions along axes, and their running forms."""
