"""Choose the callees to inline, since llvmlite exposes only the inliner that obeys `alwaysinline`.

Inlining serves the model here, not speed: `v[i]` must become an address and `std::find` a loop. So small
helpers are inlined, while a function of the user's with loops of its own stays a unit unless it is called
from inside a loop, or may be a stage that shares its caller's buffers with other stages. Sizes include
whatever is inlined into a callee, so a call grows by a bounded amount.
"""

import re
from collections import Counter

from polyscop.native import outline
from polyscop.native.outline import NAME, Definition

_SIZE_LIMIT = 60  # Instructions.
_LIBRARY_SIZE_LIMIT = 250  # For templates and functions declared `inline`.
_REPLACEABLE = ("weak", "linkonce")  # The linker may pick another body.
_BOUND_LOCALLY = r"^[^@]*\b(?:internal|private|dso_local|hidden|protected|\w+_odr)\b"
_FORBIDDING = re.compile(r"\b(?:noinline|naked|strictfp)\b")
_ALLOCATING, _RELEASING = r"malloc|calloc|aligned_alloc|_Zn[wa]m.*", r"free|_Zd[la]Pv.*"
_NOT_COMPUTING = rf"{_ALLOCATING}|{_RELEASING}|.*(?:printf|scanf|puts|read|write|rand|ostream).*"
_STACK_BUFFER = re.compile(r"= alloca (?:.*, i\d+ %|\[\d{5,} x|\[\d{3,} x \[\d{3,} x)")
_LABEL_OR_JUMP = re.compile(rf"^({NAME}):|label %({NAME})", re.M)


def choose_callees(text: str) -> list[Definition]:
    """The functions of a module that should be inlined wherever they are called."""
    functions = {function.name: function for function in outline.definitions(text)}
    groups = outline.attribute_groups(text)
    attributes = {name: groups.get(function.attribute_group, "") for name, function in functions.items()}
    calls = {name: _calls(function.body, functions) for name, function in functions.items()}
    loops = {name: _loop_code(function.body) for name, function in functions.items()}
    called_in_loop = {callee for code in loops.values() for callee in outline.references(code)}
    called = {callee for callees in calls.values() for callee in callees}
    kept_apart = {
        callee
        for caller, callees in calls.items()
        for callee in callees
        if _features(attributes[caller]) != _features(attributes[callee]) or "optnone" in attributes[caller]
    }
    if '!"SemanticInterposition", i32 1' in text:  # The loader may pick another body.
        kept_apart |= {n for n, f in functions.items() if not re.search(_BOUND_LOCALLY, f.header)}
    stages = _stages(functions, calls, loops)
    sizes: dict[str, int] = {}  # Of the chosen functions.
    for name in _callees_first(calls):
        function = functions[name]
        if name not in called or function.linkage in _REPLACEABLE or _FORBIDDING.search(attributes[name]):
            continue
        size = _size(function) + sum(sizes.get(callee, 0) * count for callee, count in calls[name].items())
        is_library = function.linkage in ("linkonce_odr", "available_externally")
        if is_library or "inlinehint" in attributes[name] or name in stages:
            is_wanted = size <= _LIBRARY_SIZE_LIMIT
        else:
            is_wanted = size <= _SIZE_LIMIT and (not loops[name] or name in called_in_loop)
        if "alwaysinline" in attributes[name] or (is_wanted and name not in kept_apart):
            sizes[name] = size
    return [functions[name] for name in sizes]


def _stages(
    functions: dict[str, Definition], calls: dict[str, Counter[str]], loops: dict[str, str]
) -> set[str]:
    """The functions that only compute, in loops, for a caller that has a buffer and other loops too."""
    graph = {name: outline.references(function.body) for name, function in functions.items()}

    def reaches(name: str, pattern: str) -> bool:
        outside = (found for found in outline.reachable(graph, [name]) if found not in functions)
        return any(re.fullmatch(pattern, found) for found in outside)

    found: set[str] = set()
    for caller, callees in calls.items():
        own = [callee for callee in callees if loops[callee] and not reaches(callee, _NOT_COMPUTING)]
        if caller != "main" and own and sum(callees[callee] for callee in own) + bool(loops[caller]) > 1:
            on_heap = reaches(caller, _ALLOCATING) and reaches(caller, _RELEASING)
            found.update(own if on_heap or _STACK_BUFFER.search(functions[caller].body) else ())
    return found


def _calls(body: str, functions: dict[str, Definition]) -> Counter[str]:
    return Counter(name for name in outline.references(body) if name in functions)


def _size(function: Definition) -> int:
    return len(re.findall(r"^  (?!call void @llvm\.lifetime\.)[%a-z]", function.body, re.M))


def _features(attributes: str) -> list[str]:
    """The attributes that inlined code would lose or gain, to its harm."""
    return re.findall(
        r'"(?:target-features|denormal-fp-math[-\w]*)"="[^"]*"|"no-builtin[-\w]*"|sanitize_\w+', attributes
    )


def _loop_code(body: str) -> str:
    """The text between each label and the last jump back to it: a fair guess at what is in a loop."""
    starts: dict[str, int] = {}
    ends: dict[int, int] = {}
    for found in _LABEL_OR_JUMP.finditer(body):
        if found[1]:
            starts[found[1]] = found.start()
        elif found[2] in starts:
            ends[starts[found[2]]] = found.end()
    pieces, covered = [], 0
    for start, end in sorted(ends.items()):
        pieces.append(body[max(start, covered) : end])
        covered = max(covered, end)
    return "".join(pieces)


def _callees_first(calls: dict[str, Counter[str]]) -> list[str]:
    """The functions in bottom-up order, leaving out one on each cycle so that inlining ends."""
    finished: dict[str, None] = {}
    recursive = set()
    path = {"": iter(calls)}  # A depth-first search from an imaginary caller of everything.
    while path:
        caller = next(reversed(path))
        callee = next(path[caller], None)
        if callee is None:
            finished[path.popitem()[0]] = None
        elif callee in path:
            recursive.add(callee)
        elif callee not in finished:
            path[callee] = iter(calls[callee])
    return [name for name in finished if name and name not in recursive]
