"""Forward mode, reverse mode and batching, and what is built on them."""
