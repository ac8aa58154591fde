"""From C to C: the user's file, with new loops in front of the nests that gain by them.

Optimized IR does not say which variable holds a value at some place in the text. So the file is read a second
time, with a call at both ends of each nest, and what lies between two calls is modelled on its own.

    spans       the text of a SCoP's nests, or why they have none that can be replaced
    crossings   in clang's IR, where variables are still in memory: those that enter and leave a span
    macros      tests that a build has the macros which the new loops were made with
    reading     the second reading, with the calls
    patches     the C for one span
    files       the driver
"""

from polyscop.splicing.files import CFile, splice

__all__ = ["CFile", "splice"]
