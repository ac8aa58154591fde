"""The operators and functions that a kernel may use. `catalog` finds the one that a name stands for."""
