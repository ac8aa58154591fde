"""Tell from a module's text which functions have a loop that polyscop might improve.

Most functions of a real program have none. They go straight to LLVM, and are not even parsed. A loop is
*promising* if it calls nothing but mathematics, and either holds another loop or walks through an array:

    for (i = 0; i < n; i++) if (a[i] == key) break;      promising
    for (p = list; p; p = p->next) count++;              no array
    for (i = 0; i < n; i++) release(a[i]);               no pass can see through the call

A wrong guess costs time at compiling or at running, but never changes a result.
"""

import re

from polyscop.native import outline
from polyscop.support.flow_graph import CALL, CALLEE, ELEMENT, FEW_EFFECTS, MATHEMATICS, blocks_of, loops_of

_GROUP = re.compile(r" (#\d+)")


def promising_functions(text: str) -> list[str]:
    """The functions of a canonical module that have a promising loop, by their names as they are spelled."""
    groups, functions = outline.attribute_groups(text), outline.definitions(text)
    headers = outline.declarations(text) | {function.name: function.header for function in functions}

    def is_opaque(call: str) -> bool:
        if MATHEMATICS.search(call):
            return False
        header = headers.get(callee[1], "") if (callee := CALLEE.search(call)) else ""
        return not any(FEW_EFFECTS.search(groups.get(group, "")) for group in _GROUP.findall(call + header))

    def is_promising(body: str) -> bool:
        loops = loops_of(blocks := blocks_of(body))
        return any(
            (len(loop & loops.keys()) > 1 or any(ELEMENT.search(blocks[label]) for label in loop))
            and not any(is_opaque(call) for label in loop for call in CALL.findall(blocks[label]))
            for loop in loops.values()
        )

    return [function.name for function in functions if is_promising(function.body)]
