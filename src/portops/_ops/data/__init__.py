"""Summaries of data: by weight, by order and by group; distances; sparse products."""
