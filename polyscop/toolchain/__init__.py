"""The compilers on this machine, and their command lines.

`polyscop cc` starts here for every file of a build, so this package imports neither LLVM nor isl.
"""
