"""Functions of each element, and their derivatives."""
