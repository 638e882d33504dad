"""The `linalg` extension, by topic."""
