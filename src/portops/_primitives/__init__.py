"""The standard's functions and their rules, by topic."""
