"""The compiler's graph, and the tools with which a primitive says how it enters one."""
