"""Everything beyond the standard, by topic."""
