"""The dependences of a SCoP: flow analysis, single dependences, reductions, and questions about loops."""
