"""Benchmarks of portops beside its peers. Run ``python -m benchmarks --help``."""
