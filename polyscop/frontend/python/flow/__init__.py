"""Control flow: joining paths, building loops, and moving checks out of loops."""
