"""A model, its statements and its expressions as text."""
