"""Check portops on a real GPU, in stages: ``python -m benchmarks.gpu_check``."""
