"""Reading and writing at indices, and finding them."""
