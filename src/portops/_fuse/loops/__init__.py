"""Compile a loop or a branch, with all that is nested in it, to one native function."""
