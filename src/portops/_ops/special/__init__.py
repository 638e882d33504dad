"""Special functions, written against the standard alone."""
