"""Loop nests with no function or declarations around them, as Pluto and Clan take them.

                                        void fragment(int n, int a_size1, double a[][a_size1], double *s) {
    for (i = 0; i < n; i++)      =>         int i;
        s += a[i][i];                       for (i = 0; i < n; i++) *s += a[i][i];
                                        }

`layout` finds where the statements start. `inference` has clang tell what their names must be, and `wrapping`
writes the function, in which the user's text keeps its lines and columns.
"""

from polyscop.frontend.fragments.inference import read_fragment
from polyscop.frontend.fragments.layout import is_fragment, only_marked_regions
from polyscop.frontend.fragments.wrapping import FUNCTION, Fragment, FragmentVariable

__all__ = ["FUNCTION", "Fragment", "FragmentVariable", "is_fragment", "only_marked_regions", "read_fragment"]
