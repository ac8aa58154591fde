"""Polyhedral modelling, dependence analysis and code generation for LLVM IR, C and Python loops."""
