"""What forwards and rules are written with, besides the standard."""
