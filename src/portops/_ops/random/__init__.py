"""Keys, random draws, and the ops that add noise."""
