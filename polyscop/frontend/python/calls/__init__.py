"""The boundary with the interpreter: arguments, results, callbacks, and running compiled code."""
