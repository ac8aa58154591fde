"""Integer overflow: a Python int raises OverflowError rather than wrap, and a NumPy scalar wraps and warns.

While a kernel is lowered, `python_ints` and `numpy_scalars` compute wrapped results, and put a *probe* on
each that the prover cannot bound. Once the whole function is known, one of these settles each probe

    masks         only the low bits of the Python int are used, so it may wrap
    magnitudes    guards on sizes, or failing that on the arrays' elements, rule out an overflow
    replay        it is in a loop that sums; the loop is run again with tests if the sum may have overflowed
    reports       it is tested in place

The first two leave the loops exactly as they would be without the probe. `settling` holds the order.
"""
