"""Helpers and ops, beyond the standard, with which forwards and derivative rules are written."""
