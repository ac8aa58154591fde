"""Measurements of polyscop beside other compilers. `python -m benchmarks --help` starts here."""
