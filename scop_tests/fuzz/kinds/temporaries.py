"""Stages that pass images through buffers of the function's own. Some buffers do not die, or are not zero."""


def nest(writer):
    return _Pipeline(writer).text()


class _Pipeline:
    """Every buffer has `h` rows of `w`. Only what has been written or zeroed is read."""

    def __init__(self, writer):
        self.writer, self.rng, self.element = writer, writer.rng, writer.element
        self.is_full = self.rng.random() < 0.4  # Whether stages cover their images, so that none needs zeros.
        self.names = [f"b{k}" for k in range(self.rng.randint(1, 3))]
        self.is_late = self.rng.random() < 0.4  # Whether each buffer is made just before its first stage.
        self.on_heap = []

    def text(self):
        rng, names = self.rng, self.names
        targets = [*names, *(names[:1] if len(names) > 1 and rng.random() < 0.3 else ()), rng.choice("AC")]
        making = {name: self.allocation(name) for name in names}
        stages, sources = [], ["A"]
        for number, target in enumerate(targets):
            stages.append((making.pop(target, "") if self.is_late else "") + self.stage(target, sources))
            sources = [target, *rng.sample(sources, rng.randint(0, 1))]
            unused = [name for name in self.on_heap if name not in (*sources, *targets[number:], names[-1])]
            if self.is_late and unused and rng.random() < 0.5:
                self.on_heap.remove(unused[0])
                stages.append(
                    f"__builtin_free({unused[0]});" + rng.choice(["", "", "if (m == 31) return 5;"])
                )
        body = "".join(stages)
        if not self.is_late and rng.random() < 0.3:
            between = rng.choice(["", "", '__asm__ volatile("");'])
            body = (
                f"for (int step = 0; step < {rng.choice(['3', '(m & 3)'])}; step++) {{\n{body}{between}}}\n"
            )
        after = (
            f"if (h > 2 && w > 2) s += {names[-1] if self.is_late else rng.choice(names)}[w + 1];\n"
            if rng.random() < 0.15
            else ""
        )
        frees = "".join(f"__builtin_free({name});" for name in self.on_heap)
        return f"{{ {self.writer.index} h = n, w = m;\n{''.join(making.values())}{body}{after}{frees} }}\n"

    def allocation(self, name):
        rng, element, count = self.rng, self.element, "(unsigned long)h * w + 1"
        size = f"({count}) * sizeof({element})"
        kind = rng.choice(["malloc", "malloc", "calloc", "stack"])
        self.on_heap += [name] if kind != "stack" else []
        text = {
            "malloc": f"{element} *{name} = __builtin_malloc({size});",
            "calloc": f"{element} *{name} = __builtin_calloc({count}, sizeof({element}));",
            "stack": f"{element} {name}[{count}];",
        }[kind]
        if kind != "stack" and rng.random() < 0.4:
            text += f"if (!{name}) return 7;"
        if kind != "calloc" and not self.is_full:
            loop = f"for (unsigned long k = 0; k < {count}; k++) {name}[k] = {rng.choice('001')};"
            text += rng.choice([f"__builtin_memset({name}, 0, {size});", loop])
        return text + "\n"

    def at(self, array, row, column):
        return (
            f"{array}[({row}) * w + {column}]" if array in self.names else self.writer.at(array, row, column)
        )

    def stage(self, target, sources):
        rng, index = self.rng, self.writer.index
        if rng.random() < 0.4 and all(array in self.names for array in (target, sources[0])):
            return self.flat_stage(target, sources[0])
        if (choice := rng.random()) < 0.2:
            return (self.copy if choice < 0.07 else self.window)(target, sources[0])
        margin = 0 if self.is_full else rng.choice([0, 1, 1, 2])
        terms = [self.read(source, margin) for source in sources for _ in range(rng.randint(1, 3))]
        value = f"{self.writer.unit} * ({' + '.join(terms)})"
        body = f"{self.at(target, 'i', 'j')} = {value};"
        if not self.is_full and rng.random() < 0.3:
            body = rng.choice(
                [body.replace(" = ", " += "), f"if ({terms[0]} > {self.writer.at('B', 'i', 'j')}) {body}"]
            )
        loops = [f"for ({index} {k} = {margin}; {k} + {margin} < {end}; {k}++) " for k, end in ("ih", "jw")]
        if rng.random() < 0.1:
            loops[0] = f"for (long i = (long)h - {margin + 1}; i >= {margin}; i--) "
        return "".join(loops[:: rng.choice([1, 1, 1, -1])]) + body + "\n"

    def copy(self, target, source):
        ends = f"&{self.at(target, 'i', '0')}, &{self.at(source, 'i', '0')}"
        call = f"__builtin_memcpy({ends}, w * sizeof({self.element}));"
        return f"for ({self.writer.index} i = 0; i < h; i++) {call}\n"

    def window(self, target, source):
        """A sum over a window that is cut off at the borders. For some sizes a ring is too low for it."""
        radius = self.rng.choice(["1", "1", "2", "(long)(m == 150 ? 40 : n & 3)"])
        row, column = ("i + k", "j") if self.rng.random() < 0.6 else ("i", "j + k")
        is_inside = f"{row} >= 0 && {row} < (long)h && {column} >= 0 && {column} < (long)w"
        add = f"if ({is_inside}) sum += {self.writer.unit} * {self.at(source, row, column)};"
        body = f"{self.element} sum = 0; for (long k = -r; k <= r; k++) {add}"
        body += f" {self.at(target, 'i', 'j')} = sum;"
        loops = "for (long i = 0; i < (long)h; i++) for (long j = 0; j < (long)w; j++)"
        return f"{{ long r = {radius}; {loops} {{ {body} }} }}\n"

    def flat_stage(self, target, source):
        """One loop over all pixels. A count that is not the whole image fails the test for its rows."""
        rng, unit = self.rng, self.writer.unit
        count = "h * w" if self.is_full else rng.choice(["h * w", "h * w", "n == 33 ? 40 : h * w"])
        total = rng.choice(["", "", f"t += {unit} * {source}[k];"])
        if rng.random() < 0.3:
            ends = f"*from = {source}, *to = {target}, *end = {source} + ({count})"
            return f"for ({self.element} {ends}; from != end; from++) *to++ = {unit} * *from + 1;\n"
        body = f"{target}[k] = {unit} * {source}[k] + 1; {total}"
        return f"for ({self.writer.index} k = 0; k < ({count}); k++) {{ {body} }}\n"

    def read(self, array, margin):
        return self.at(array, self.subscript("i", "h", margin), self.subscript("j", "w", margin))

    def subscript(self, counter, size, margin):
        """One that stays in the image: near the counter, or clamped, mirrored or wrapped at one border."""
        if self.rng.random() < (0.85 if margin else 0.7):
            return f"{counter} + {self.rng.randint(-margin, margin)}".replace("+ -", "- ")
        forms = [
            f"({counter} > 0 ? {counter} - 1 : 0)",
            f"({counter} + 1 < {size} ? {counter} + 1 : {size} - 1)",
            f"({counter} + 1 < {size} ? {counter} + 1 : {counter} > 0 ? {counter} - 1 : 0)",
        ]
        forms += [f"({counter} + 1) % {size}", f"({counter} + {size} - 1) % {size}"]
        return self.rng.choice([*forms, *forms, f"{size} - 1 - {counter}"])
