"""Straight-line code for numbers and addresses, with what is known about each result."""
