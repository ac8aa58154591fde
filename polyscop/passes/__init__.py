"""Passes on the IR of one function."""
