"""The C back end: the loop IR as GNU C, for gcc and clang.

syntax, typing, prelude     expressions and lines; C's types; the helpers at the top of a file
context, arithmetic         what all writers share; polynomials and tests
operations, statements      one instruction; straight-line code
flow                        branches and loops of the source, as structured statements
memory, runs, vectors       storage; a run, for one instance or for a vector of them
naming, loops               names for the counters; the nodes of the loop IR
overlap, version            the run-time tests; all the new code of one SCoP
function                    that, with the original loops, as a function of its own
"""
