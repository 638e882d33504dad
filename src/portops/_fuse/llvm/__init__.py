"""The CPU renderer: LLVM IR with explicit vector types, compiled through llvmlite."""
