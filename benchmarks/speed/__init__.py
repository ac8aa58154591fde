"""A speed fuzzer: seeded kernels of many kinds and element types, timed against clang at many shapes."""
