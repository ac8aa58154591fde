"""Compare a kernel with the interpreter where integers overflow: results, memory, errors and warnings."""

import ast
import sys
import textwrap
import warnings

import polyscop as ps
from scop_tests.python.support import bits, cloned, define

TOO_LARGE = "too large for the kernel"


class Endless(Exception):
    """The interpreter's ints have grown too long to wait for."""


class _Noting(ast.NodeTransformer):
    """Passes the result of each operator, call and subscript, and each updated variable, to `note`."""

    def _noted(self, node):
        return ast.Call(ast.Name("note", ast.Load()), [self.generic_visit(node)], [])

    visit_BinOp = visit_UnaryOp = visit_Call = _noted

    def visit_Subscript(self, node):
        return self._noted(node) if isinstance(node.ctx, ast.Load) else self.generic_visit(node)

    def visit_AugAssign(self, node):
        name = ast.Name(getattr(node.target, "id", "note"), ast.Load())
        return [self.generic_visit(node), ast.Expr(self._noted(name))]


def _run(function, arguments):
    with warnings.catch_warnings(record=True, action="always") as issued:
        try:
            result = bits(function(*arguments))
        except (ps.PolyscopError, Endless):
            raise
        except Exception as error:
            result = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
    return result, {(str(w.message), w.lineno) for w in issued if "overflow" in str(w.message)}


class Subject:
    """A kernel on integers, from its source text."""

    def __init__(self, text, **options):
        self.text = textwrap.dedent(text)
        self.kernel = ps.jit(define(self.text), **options)
        noting = ast.fix_missing_locations(_Noting().visit(ast.parse(self.text)))
        self._noting = compile(noting, "<noting>", "exec")

    def _states_after_overflow(self, arguments):
        """The contents of memory at each line that the interpreter runs once an int has left 64 bits."""
        (arguments, memories), states = cloned(arguments), set()

        def note(value):
            if type(value) is int and not -(2**63) <= value < 2**63:
                if value.bit_length() > 20_000:
                    raise Endless
                states.add(bits(memories))
            return value

        def trace(frame, *_):
            if states:
                states.add(bits(memories))
            return trace if frame.f_code.co_filename == "<noting>" else None

        scope = {**self.kernel.py_func.__globals__, "note": note}
        exec(self._noting, scope)
        for argument in arguments:
            note(argument)
        outer = sys.gettrace()
        sys.settrace(trace)
        try:
            _run(scope["kernel"], arguments)
        finally:
            sys.settrace(outer)
        return states

    def check(self, *arguments):
        """Returns what the kernel gave, or TOO_LARGE, and its warnings as (message, line).

        The kernel may give up only once an int has left 64 bits, and having stored nothing but true values.
        """
        states = self._states_after_overflow(arguments)
        (theirs, their_memory), (ours, our_memory) = cloned(arguments), cloned(arguments)
        (expected, due), (actual, issued) = _run(self.kernel.py_func, theirs), _run(self.kernel, ours)
        assert issued <= due, (arguments, self.text)
        if (actual, bits(our_memory)) != (expected, bits(their_memory)) or (due and not issued):
            assert actual is OverflowError and bits(our_memory) in states, (arguments, self.text)
            return TOO_LARGE, issued
        return actual, issued
