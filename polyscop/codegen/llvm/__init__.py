"""The back end that translates the loop IR to LLVM IR."""
