"""Draws the source of random tile kernels, whose results no order of rounding can change.

Each float is made by correctly rounded operations, and is turned into a small integer before it is added up. No step
tells the two zeros apart, or converts a float that an integer cannot hold.
"""

import contextlib
import itertools
import warnings
from typing import NamedTuple

import ml_dtypes
import numpy as np

from coopbench import tile

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "int32", "uint32", "int64", "uint64"]
COMPUTED = [*INTEGERS, "bool", "float16", "bfloat16", *["float32"] * 5, "float64"]
FP8 = ["float8_e4m3fn", "float8_e5m2"]
#: The length of the array that all the programs add to.
BINS = 11
HEADER = """\
import ml_dtypes
import numpy as np
from support import cuda

from coopbench import tile


def compose(first, second):
    return first[0] * second[0], first[1] * second[0] + second[1]


def latest(before, own):
    if own == 0:
        return before
    return own


"""
_OF_TWO = [
    *(f"{{}} {sign} {{}}" for sign in ("+", "+", "-", "*", "<", ">=", "==", "!=", "&", "|", "^")),
    *(f"np.{name}({{}}, {{}})" for name in ("minimum", "maximum", "logical_and", "logical_or")),
    "{} / (abs({}) + 1.0)",
]
_OF_TWO_INTEGERS = ["{} // {}", "{} % {}", "{} >> ({} & 7)", "{} << ({} & 7)"]
_OF_ONE = ["-{}", "~{}", "abs({})", "np.sqrt(abs({}))", "np.floor({})", "np.isnan({})", "np.clip({}, 1, 50)", "{} ** 2"]
_PYTHON_NUMBERS = ["3", "-2", "0.1", "2.5", "True", "row", "k", "scale"]
_BOUNDS = ["", "", "", "1", "2", "5", "-1", "-3", "k", "-k", "row", "n // 2"]


class Value(NamedTuple):
    """A variable. Tiles whose `length`s are equal are equally long, and a scalar has none."""

    name: str
    dtype: np.dtype
    length: str | None

    def __str__(self):
        return self.name


def spelled(dtype):
    name = np.dtype(dtype).name
    return f"np.{name}" if hasattr(np, name) else f"ml_dtypes.{name}"


def is_integer(value):
    return value.dtype.kind in "biu"


def small(value):
    """The value as integers from -64 to 64 or NaNs, in float32."""
    return f"np.clip(np.rint(np.float32({value})), -64, 64)"


def converted(value, dtype):
    if value.dtype == dtype:
        return value.name
    if not is_integer(value) and np.dtype(dtype).kind in "iu":
        return f"{spelled(dtype)}(np.fmin(abs(np.float32({value})), 100))"
    is_narrow = np.dtype(dtype).name in ("float16", "bfloat16") or value.dtype.name == "bfloat16"
    return f"{spelled(dtype)}(np.float32({value}))" if is_narrow else f"{spelled(dtype)}({value})"


class RandomProgram:
    """The arrays x, y, work and alias have a row of `n` items for each program. The last two share memory.

    Attributes:
        dtypes: Those of x, y and work.
        outputs: By its name, the dtype of each array that a result is stored in, and whether that is a tile.
    """

    def __init__(self, random, step_count, *, is_ordered, can_sort):
        self._random = random
        self._is_ordered = is_ordered
        self._can_sort = can_sort
        self._numbers = itertools.count()
        self._lines = ["row, n = tile.program_id(), x.shape[1]"]
        self._depth = 0
        self._values = []
        self._used = set()
        self.outputs = {}
        self.dtypes = {name: np.dtype(random.choice([*COMPUTED, *FP8 * (name == "y")])) for name in ("x", "y", "work")}
        for name in self.dtypes:
            self._let(f"tile.load({name}[row])", "n", self._loaded_dtype(name))
        self._let("turns[row]", None, "int32")
        self._steps(step_count)
        self._store_unused(self._values)

    @property
    def source(self):
        parameters = ", ".join(["x", "y", "work", "alias", "turns", "shared", "k", "scale", *self.outputs])
        return "".join([HEADER, f"def kernel({parameters}):\n", *(f"    {line}\n" for line in self._lines)])

    def _write(self, line):
        self._lines.append("    " * self._depth + line)

    def _new_name(self, prefix):
        return f"{prefix}{next(self._numbers)}"

    def _new_length(self):
        return self._new_name("length")

    def _loaded_dtype(self, array):
        dtype = self.dtypes[array]
        return dtype if dtype.kind in "biu" or dtype.itemsize >= 4 else np.dtype("float32")

    def _let(self, expression, length, dtype=None):
        """A new variable. Unless it is given, NumPy finds its dtype from samples, and may raise a TypeError."""
        if dtype is None:
            samples = {each.name: np.ones(12 if each.length else (), each.dtype)[()] for each in self._values}
            known = {"np": np, "ml_dtypes": ml_dtypes, "tile": tile, "row": 0, "n": 12, "k": 1, "scale": 1.0}
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                dtype = eval(expression, known | samples).dtype
        self._values.append(value := Value(self._new_name("t" if length else "s"), np.dtype(dtype), length))
        self._write(f"{value} = {expression}")
        return value

    def _pick(self, wanted):
        """The later values are likelier, so that steps build on each other."""
        values = [each for each in self._values if wanted(each)]
        (value,) = self._random.choices(values, [(place + 1) ** 2 for place in range(len(values))])
        self._used.add(value.name)
        return value

    def _tile(self, length=None):
        return self._pick(lambda each: each.length and length in (None, each.length))

    def _scalar(self):
        return self._pick(lambda each: each.length is None)

    def _beside(self, value):
        return self._pick(lambda each: each.length in (None, value.length))

    def _mask(self, length):
        value = self._tile(length)
        return value.name if value.dtype == bool else f"({value} {self._random.choice(['>', '<=', '!='])} 1)"

    def _condition(self):
        conditions = [f"{self._scalar()} > 1", "row % 2 == 0", f"len({self._tile()}) > k", "turns[row] & 1"]
        first, second = self._random.sample(conditions, 2)
        return self._random.choice([first, first, f"{first} and {second}", f"{first} or not {second}"])

    def _slice(self):
        step = self._random.choice(["", "", "", ":2", ":-1", ":-3"])
        return f"{self._random.choice(_BOUNDS)}:{self._random.choice(_BOUNDS)}{step}"

    def _indices(self, value, length):
        """From -length to length - 1."""
        return f"{converted(value, 'int64')} % (2 * {length}) - {length}"

    def _steps(self, count):
        steps = [self._map] * 4 + [self._reduce, self._write_memory] * 2
        steps += [self._where, self._cast, self._part, self._load, self._gather, self._rows, self._count, self._change]
        steps += [self._add_atomically, self._chunks]
        if self._is_ordered:
            steps += [self._scan, self._own_operator, self._select, self._scatter, self._topk]
            steps += [self._sort] * self._can_sort
        if self._depth < 2:
            steps += [self._branch, self._loop]
        for step in self._random.choices(steps, k=count):
            # NumPy lacks some operations for some dtypes.
            with contextlib.suppress(TypeError, OverflowError):
                step()

    def _store_unused(self, values):
        for value in values:
            if value.name not in self._used:
                self.outputs[out := f"out_{value}"] = value.dtype, bool(value.length)
                self._write(
                    f"tile.store({out}[row, : len({value})], {value})" if value.length else f"{out}[row] = {value}"
                )

    @contextlib.contextmanager
    def _block(self, header):
        self._write(f"{header}:")
        self._depth += 1
        count = len(self._values)
        yield
        self._store_unused(self._values[count:])
        self._write("pass")
        del self._values[count:]
        self._depth -= 1

    def _map(self, first=None):
        random = self._random
        first = first or self._pick(lambda each: True)
        if random.random() < 0.25 and first.dtype != bool:
            return self._let(random.choice(_OF_ONE).format(first), first.length)
        other = self._beside(first)
        forms = _OF_TWO + _OF_TWO_INTEGERS * (is_integer(first) and is_integer(other))
        operands = [first, other]
        if random.random() < 0.3:
            forms, operands = _OF_TWO, [first, random.choice(_PYTHON_NUMBERS)]
        return self._let(random.choice(forms).format(*random.sample(operands, 2)), first.length)

    def _where(self):
        value = self._tile()
        other = self._random.choice([self._beside(value), "0", "0.5", f"tile.arange(len({value}))"])
        self._let(f"np.where({self._mask(value.length)}, {value}, {other})", value.length)

    def _cast(self):
        value = self._pick(lambda each: True)
        self._let(converted(value, np.dtype(self._random.choice(COMPUTED))), value.length)

    def _change(self):
        value = self._tile()
        mask = self._mask(value.length)
        changed = self._let(f"{value}.copy()", value.length)
        self._write(f"{changed}[{mask}] = 1")
        cut = self._random.choice([self._slice(), *[mask] * self._is_ordered])
        self._write(f"{changed}[{cut}] = {converted(self._tile(value.length), value.dtype)}[{cut}]")
        self._write(f"{changed} *= {converted(self._beside(value), value.dtype)}")

    def _exact(self, value):
        """What can be added up in any order."""
        return value.name if is_integer(value) else small(value)

    def _reduce(self):
        value, random = self._tile(), self._random
        if random.random() < 0.5:
            forms = [f"{self._exact(value)}.sum()", f"{small(value)}.mean()", f"{value}.any()", f"np.all({value})"]
            forms += [f"({value} | 1).prod()", f"tile.reduce({value}, '^')"] * is_integer(value)
            self._let(random.choice(forms), None)
            return
        form = random.choice([".max()", ".min()", ".argmax()", ".argmin()", "[0]", "[-1]", f"[len({value}) // 2]"])
        zero = f"{spelled('int64' if 'arg' in form else value.dtype)}(0)"
        self._let(f"{value}{form} if len({value}) else {zero}", None)

    def _scan(self):
        value, random = self._tile(), self._random
        op = random.choice(["+", "+", "max", "min", "^"])
        items = self._exact(value) if op == "+" else value
        options = [f"exclusive={random.random() < 0.5}", f"reverse={random.random() < 0.3}"]
        options += ["initial=1"] * (random.random() < 0.3)
        forms = [f"{self._exact(value)}.cumsum()", *[f"tile.scan({items}, {op!r}, {', '.join(options)})"] * 2]
        self._let(random.choice(forms), value.length)

    def _own_operator(self):
        value, random = self._tile(), self._random
        pair = f"({converted(value, 'uint32')} | 1, {converted(self._tile(value.length), 'uint32')})"
        if not self._can_sort:
            # NumPy would take long over so many items.
            self._scan()
        elif (kind := random.randrange(3)) == 0:
            self._let(f"tile.scan({value}, latest, reverse={random.random() < 0.3})", value.length, value.dtype)
        elif kind == 1:
            options = random.choice(["", ", exclusive=True, initial=(1, 0)"])
            self._let(f"tile.scan({pair}, compose{options})[1]", value.length, "uint32")
        else:
            self._let(f"tile.reduce({pair}, compose)[1] if len({value}) else np.uint32(0)", None, "uint32")

    def _sort(self):
        keys, random = self._tile(), self._random
        if (count := random.randrange(4)) == 0:
            self._let(f"np.{random.choice(['sort', 'argsort'])}({keys})", keys.length)
            return
        tiles = [keys, *(self._tile(keys.length) for _ in range(min(count, 2)))]
        self._unpack(f"tile.sort({', '.join(map(str, tiles))}, descending={random.random() < 0.5})", tiles, keys.length)

    def _topk(self):
        value, random = self._tile(), self._random
        k = f"min({random.choice(['1', '3', '8', '40', 'k', 'turns[row] % 4'])}, len({value}))"
        results = [value, value._replace(dtype=np.dtype("int64"))]
        self._unpack(f"tile.topk({value}, {k}, largest={random.random() < 0.7})", results, self._new_length())

    def _unpack(self, expression, like, length):
        self._write(f"{(results := self._new_name('results'))} = {expression}")
        for place, value in enumerate(like):
            self._let(f"{results}[{place}]", length, value.dtype)

    def _select(self):
        value, length = self._tile(), self._new_length()
        mask = self._let(self._mask(value.length), value.length, bool)
        self._let(f"{value}[{mask}]", length)
        if self._random.random() < 0.4:
            self._let(f"tile.arange(len({mask}))[{mask}]", length)

    def _part(self):
        value, cut, length = self._tile(), self._slice(), self._new_length()
        if self._random.random() < 0.3:
            cut = "turns[row] - 1 : turns[row] + 6"
        for each in dict.fromkeys([value, self._tile(value.length)]):
            self._let(f"{each}[{cut}].copy()", length, each.dtype)

    def _load(self):
        array = self._random.choice(["x", "y", "work", "work", "alias"])
        cut, length = self._random.choice([(":", "n"), ("::-1", "n"), (self._slice(), self._new_length())])
        self._let(f"tile.load({array}[row, {cut}])", length, self._loaded_dtype(array.replace("alias", "work")))

    def _gather(self):
        value = self._tile()
        other = self._tile(value.length)
        gathered = f"{value}[{self._indices(other, f'len({value})')}]"
        joined = f"np.concatenate([{value}[k:], {converted(other, value.dtype)}[:k]])"
        self._let(
            self._random.choice([gathered, gathered, joined, f"np.roll({value}, turns[row])"]),
            value.length,
            value.dtype,
        )
        if value.length == "n":
            self._let(f"work[row][{self._indices(value, 'n')}]", "n", self.dtypes["work"])

    def _rows(self):
        value, random = self._tile(), self._random
        width = random.choice([1, 2, 3, 4, 8, 12, 16, 32, 128])
        self._write(f"{(rows := self._new_name('rows'))} = {small(value)}[: len({value}) // {width} * {width}]")
        self._write(f"{rows} = {rows}.reshape(-1, {width})")
        fold = random.choice(["sum", "max", "min", "mean"])
        if random.random() < 0.5:
            self._let(f"({rows} - {rows}.{fold}(axis=1, keepdims=True)).ravel()", self._new_length(), "float32")
        else:
            fold, dtype = random.choice([(fold, "float32"), ("argmax", "int64"), ("any", "bool")])
            self._let(f"{rows}.{fold}(axis=1)", self._new_length(), dtype)

    def _count(self):
        self._let(f"tile.bincount({converted(self._tile(), 'int32')} % 13 - 1, {BINS})", "bins", "int64")

    def _write_memory(self):
        array, dtype, random = self._random.choice(["work", "work", "alias"]), self.dtypes["work"], self._random
        if (kind := random.randrange(4)) < 2:
            self._write(f"tile.store({array}[row], {converted(self._tile('n'), dtype)})")
        elif kind == 2:
            value = self._tile()
            self._write(f"{array}[row, {random.choice([':', '::-1'])}][: len({value})] = {converted(value, dtype)}[:n]")
        else:
            with self._block("if n"):
                self._write(
                    f"{array}[row, {random.choice(['0', '-1', 'n // 2'])}] = {converted(self._scalar(), dtype)}"
                )

    def _scatter(self):
        value, dtype = self._tile("n"), self.dtypes["work"]
        index = self._random.choice([self._indices(self._tile("n"), "n"), self._mask("n"), "n - 1 - tile.arange(n)"])
        is_mask = "n" not in index.split()[-1]
        self._write(f"work[row][{index}] = {converted(value, dtype)}{f'[{index}]' if is_mask else ''}")

    def _add_atomically(self):
        value = self._tile()
        if self._random.random() < 0.6:
            indices = self._indices(self._tile(value.length), BINS)
            self._write(f"tile.atomic_add(shared, {converted(value, 'int64')}, at={indices})")
        else:
            addend = converted(self._scalar(), "int64")
            self._write(f"cuda.atomic.add(shared, row % {BINS}, {addend})")
            self._let(f"cuda.atomic.xor(turns, row, {self._random.randrange(4)})", None, "int32")

    def _carried(self):
        """Variables for a branch or a loop to change. The last one may change its length too."""
        values = [self._pick(lambda each: True) for _ in range(2)]
        carried = [self._let(f"{each}.copy()", each.length, each.dtype) for each in values]
        if self._random.random() < 0.3:
            value = self._tile()
            carried.append(self._let(f"{value}.copy()", self._new_name("changing"), value.dtype))
        return carried

    def _assign(self, carried):
        expressions = []
        for each in carried:
            if each.length and each.length.startswith("changing") and each is carried[-1] and len(carried) > 2:
                kept = self._random.choice([self._mask(each.length), "1:"]) if self._is_ordered else "1:"
                expressions.append(f"{each}[{kept}].copy()")
            else:
                new = self._pick(lambda value, length=each.length: value.length == length)
                expressions.append(f"{converted(new, each.dtype)}.copy()")
        self._store_unused(self._values[self._values.index(carried[-1]) + 1 :])
        self._used.update(each.name for each in self._values[self._values.index(carried[-1]) + 1 :])
        self._write(f"{', '.join(map(str, carried))} = {', '.join(expressions)}")

    def _branch(self):
        condition = self._condition()
        if self._random.random() < 0.15:
            with self._block(f"if turns[row] == 2 and ({condition})"):
                self._write("return")
            return
        carried = self._carried()
        for header in [f"if {condition}", "else"][: self._random.choice([1, 2])]:
            with self._block(header):
                self._steps(2)
                self._assign(carried)
        self._used -= {each.name for each in carried}

    def _loop(self):
        carried, turn, random = self._carried(), self._new_name("turn"), self._random
        bounds = random.choice(["2", "turns[row]", "k % 3, -1, -1", "row, 5, 2", None])
        self._write(f"{turn} = 0")
        with self._block(f"for {turn} in range({bounds})" if bounds else f"while {turn} < turns[row]"):
            self._write(f"{turn} += 1")
            self._let(f"np.int32({turn})", None, "int32")
            self._steps(3)
            is_left = random.random() < 0.4
            condition = self._condition() if is_left else None
            if is_left:
                self._write(f"{(stops := self._new_name('stops'))} = {condition}")
            self._assign(carried)
            if is_left:
                with self._block(f"if {stops}"):
                    self._write(random.choice(["break", "continue"]))
                self._write(f"{carried[0]} = np.maximum({carried[0]}, {spelled(carried[0].dtype)}(1))")
        self._used -= {each.name for each in carried}

    def _chunks(self):
        total, length = self._let("np.int64(0)", None), self._new_length()
        part = self._new_name("part")
        with self._block(f"for {part} in tile.chunks(n)"):
            count = len(self._values)
            for array in ("x", "work"):
                self._let(f"tile.load({array}[row, {part}])", length, self._loaded_dtype(array))
            self._let(f"{part}.start + tile.arange({part}.stop - {part}.start)", length, "int64")
            # The total depends on the length of a chunk until the loop ends.
            self._values.remove(total)
            for _ in range(2):
                with contextlib.suppress(TypeError, OverflowError):
                    self._map(self._tile(length))
            self._write(f"{total} += {converted(self._tile(length), 'int64')}.sum()")
            self._write(f"tile.store(work[row, {part}], {converted(self._tile(length), self.dtypes['work'])})")
            self._values[count - 1 :] = [total]
