"""Loops, branches and solutions of equations, as ops that hold traced functions."""
