"""Functions as values: recorded as equations, and then differentiated or batched whole."""
