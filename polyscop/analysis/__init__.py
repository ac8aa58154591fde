"""Facts about a function, each cached until an edit could change it."""
