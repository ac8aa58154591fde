"""Arrays: their memory and layout, subscripts, and loops over their elements."""
