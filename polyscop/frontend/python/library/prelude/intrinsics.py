# mypy: ignore-errors
"""What the prelude needs and a kernel cannot say. `catalog` has the code that each of these stands for."""


def by_numpy(function, *arguments, **named):
    """Have the interpreter make this call."""


def is_c_contiguous(a):
    """Whether that is known at compile time."""


def happens_to_be_contiguous(a):
    """Whether it is C-contiguous at run time."""


def flat_view(a):
    """The elements of a C-contiguous array along one axis."""


def empty_rows(a, count):
    """Room for that many rows of the array."""


def addend(item):
    """The item, unless this Python's `sum` would treat it specially."""


def nearest_int(number):
    """`round(number)`."""


def sort_run(values, kind, positions=None):
    """Sort a contiguous vector in place or, if they are given, the positions of its elements."""
