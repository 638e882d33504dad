"""Random programs of nested loops and branches, which write in place and close over values.

A program is Python source, so a failure can be read. It runs with `flow` as portops or as `plain`.
"""

import random

import numpy as np

import portops as po

STATE = "s, u, v, A"


class _Writer:
    def __init__(self, seed, size, views):
        self.random, self.size, self.views = random.Random(seed), size, views
        self.lines, self.count = [], 0
        #: What the code being written can read: integers, and scalars and vectors closed over.
        self.names = {"index": [], "scalar": ["a"], "vector": ["w"]}

    def pick(self, *choices):
        """Fill in one of the templates."""
        text = self.random.choice(choices)
        for mark, make in (("@i", self.index), ("@s", self.scalar), ("@v", self.vector)):
            while mark in text:
                before, _, after = text.partition(mark)
                text = f"{before}{make()}{after}"
        return text

    def index(self):
        fixed = self.random.randrange(self.size)
        if not self.names["index"] or self.random.random() < 0.15:
            return str(fixed)
        name = self.random.choice(self.names["index"])
        return self.pick(*[f"{name} % n"] * 2, f"({name} * 2 + {fixed}) % n", f"-1 - {name} % n")

    def scalar(self):
        if self.random.random() < 0.3:
            return self.pick("po.sin(@s + @s)", "(@s * @s)", "po.mean(@v)", "po.tanh(@v @ @v / n)")
        plain = self.names["scalar"]
        return self.pick("s", "u[@i]", "v[@i]", "A[@i, @i]", "A[@i][@i]", "W[@i, @i]", *plain)

    def vector(self):
        if self.random.random() < 0.3:
            return self.pick("po.cos(@v - @s)", "(@v * @v)", "(W @ @v / n)", "(@v @ A / n)")
        return self.pick("u", "v", "v[::-1]", "A[@i]", "A[:, @i]", "W[@i]", *self.names["vector"])

    def assignment(self):
        through_views = [
            "row = A[@i]; A[@i, @i] = po.sin(@s); v = po.sin(row)",
            "row = A[@i]; row[@i] = po.sin(@s)",
            "A.T[@i] = po.sin(@v)",
        ]
        return self.pick(
            "s = po.sin(@s + s)",
            "v = po.sin(@v + v)",
            "v[@i] = po.sin(@s)",
            "u[@i] += po.sin(@s)",
            "u[1:] = u[:-1].copy()",
            "A[@i, @i] = po.sin(@s)",
            "A[@i, @i] -= po.sin(@s)",
            "A[@i] = po.sin(@v)",
            "A[@i] = @s",
            "A[@i, :] += po.sin(@v)",
            "A[:, @i] *= po.cos(@v)",
            "A[@i, 1:] = po.sin(@v)[:-1]",
            "old = A[@i].copy(); A[@i] = A[@i].copy(); A[@i] = old",
            "old = A.copy(); A[@i, @i] = s; s = po.mean(old * A)",
            "A = A.T.copy()",
            "A = po.sin(A + @v[:, None] * W)",
            "u, v = v, u",
            "u = v.copy()",
            *through_views * self.views,
        )

    def write(self, depth, text):
        self.lines.append("    " * depth + text)

    def function(self, depth, header, result, first="", **names):
        self.write(depth, f"def {header}:")
        outer = self.names
        self.names = {kind: [*known, *names.get(kind, ())] for kind, known in outer.items()}
        self.write(depth + 1, first or f"{STATE} = state")
        self.write(depth + 1, "w, W = xp.asarray(params[1]), xp.asarray(params[2])")
        for _ in range(self.random.randint(1, 4 - depth // 2)):
            if depth < 3 and self.random.random() < 0.3:
                self.control(depth + 1, self.random.choice(["fori", "scan", "while", "cond"]))
            else:
                self.write(depth + 1, self.assignment())
        self.write(depth + 1, f"return {self.pick(result)}")
        self.names = outer

    def control(self, depth, kind):
        k = self.count = self.count + 1
        state, outer, is_nested = f"({STATE})", self.names, depth > 1
        if is_nested:
            self.write(depth, self.pick(f"p{k}, q{k} = po.sin(@s), @v.copy()"))
            self.names = outer | {"scalar": [*outer["scalar"], f"p{k}"]}
            self.names["vector"] = [*outer["vector"], f"q{k}"]
        if kind == "fori":
            self.function(depth, f"f{k}(i{k}, state)", state, index=[f"i{k}"])
            bounds = self.pick("0, 3", "1, 3", *["(@i) % 2, (@i) % 4"] * 2 * is_nested)
            self.write(depth, f"{STATE} = flow.fori_loop({bounds}, f{k}, {state})")
        elif kind == "scan":
            self.function(depth, f"f{k}(state, x{k})", f"{state}, @v", vector=[f"x{k}"])
            options = self.pick("", ", reverse=True", ", checkpoint=True")
            xs = self.pick("W[:3]", *["A[:2].copy()"] * is_nested)
            self.write(depth, f"{state}, ys = flow.scan(f{k}, {state}, {xs}{options})")
            self.write(depth, self.pick("s = s + po.mean(ys * ys)", "u = po.sin(ys[1])", "pass"))
        elif kind == "while":
            first, result = f"i{k}, {state} = state", f"i{k} + 1, {state}"
            self.function(depth, f"f{k}(state)", result, first, index=[f"i{k}"])
            test = "lambda c: (c[0] < 3) & (c[1][0] < 0.9)"
            self.write(depth, f"{STATE} = flow.while_loop({test}, f{k}, (0, {state}))[1]")
        else:
            self.function(depth, f"f{k}(state)", state)
            self.function(depth, f"g{k}(state)", state)
            test = self.pick("@s > 0.1", "(@i) % 2 == 0")
            self.write(depth, f"{STATE} = flow.cond({test}, f{k}, g{k}, {state})")
        self.names = outer


def source_of(seed, size, *, views=True):
    """Without `views`, no write depends on two arrays sharing memory."""
    writer = _Writer(seed, size, views)
    writer.write(0, "def program(flow, params):")
    writer.write(1, f"n, xp, (a, w, W) = {size}, po.namespace(*params), params")
    writer.write(1, f"{STATE} = po.sin(a) / 2, po.cos(w), po.sin(w), po.sin(W)")
    writer.control(1, writer.random.choice(["fori", "fori", "scan", "while"]))
    writer.write(1, f"return {STATE}")
    return "\n".join(writer.lines)


def program_of(source):
    exec(source, names := {"po": po})
    return names["program"]


def parameters(seed, size):
    rng = np.random.default_rng(seed)
    return tuple(rng.normal(size=shape) for shape in ((), size, (size, size)))
