"""Every op, on every back end and in every dtype, against truth from outside."""
