"""The compiler: trace to a graph, simplify it, group it into kernels, and render those."""
