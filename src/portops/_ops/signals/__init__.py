"""Filters, pooling and interpolation, on lines and grids."""
