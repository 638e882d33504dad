"""Sums and shares of numbers that are held as their logarithms."""
