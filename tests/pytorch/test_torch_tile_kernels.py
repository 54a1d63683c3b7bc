"""Launches of tile kernels in PyTorch's graphs. Inductor is slow to start, so its tests each check many things."""

import copy
import functools
import importlib
import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from support import ROOT, python
from torch._dynamo.testing import CompileCounterWithBackend
from torch._dynamo.utils import counters
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch_launches import interpret_launches

from coopbench import tile
from coopbench.tile.kernel import TileKernel

compile_whole = functools.partial(torch.compile, fullgraph=True, backend="aot_eager")
# torch.compile imports the module of each function that it traces.
with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(ROOT / "examples")
    example = vars(importlib.import_module("cross_entropy"))
WRITES_SECOND = False


class Pair(NamedTuple):
    first: torch.Tensor
    second: torch.Tensor


@tile.jit
def affine(x, out, scale=2.0, shift=1, negate=False, bias=None):
    row = tile.program_id()
    t = tile.load(x[row]) * scale + shift
    if bias is not None:
        t = t + tile.load(bias)
    tile.store(out[row], -t if negate else t)


@tile.jit
def reverse_rows(x, out):
    row = tile.program_id()
    tile.store(out[row], tile.load(x[len(x) - 1 - row]))


@tile.jit
def store_then_sum(x, out, sums):
    """If `x` and `out` share memory, the sums show it."""
    row = tile.program_id()
    tile.store(out[row], tile.load(x[row]) + 1)
    sums[row] = tile.load(x[row]).sum()


@tile.jit
def swap(pair, factors):
    at = tile.program_id(0), tile.program_id(1)
    first, second = tile.load(pair.first[at]), tile.load(pair.second[at])
    tile.store(pair.first[at], second * factors[0])
    tile.store(pair.second[at], first * factors[1][0])


@tile.jit
def by_width(x, narrow, wide, limit):
    row = tile.program_id()
    if x.shape[1] > limit or WRITES_SECOND:
        wide[row] = tile.load(x[row]).sum()
    else:
        narrow[row] = tile.load(x[row]).sum()


@tile.jit
def best(x, out, k):
    row = tile.program_id()
    tile.store(out[row], tile.topk(tile.load(x[row]), k)[0])


@pytest.fixture(autouse=True)
def launches(device, monkeypatch):
    """On the CPU, the tensors of each launch, by the name of its kernel."""
    kernels = {name: each for name, each in (globals() | example).items() if isinstance(each, TileKernel)}
    yield {name: interpret_launches(monkeypatch.setattr, each) for name, each in kernels.items() if device == "cpu"}
    for kernel in kernels.values():
        kernel._launch_for.cache_clear()


def numbers(device, *shape):
    return torch.rand(shape, device=device)


def transformed(x, *args, **kwargs):
    out = torch.empty_like(x)
    affine[x.shape[0]](x, out, *args, **kwargs)
    return out


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_arguments_of_every_kind(device, backend):
    def model(x, bias, scale, shift):
        pair = Pair(x[None] + 1, x[None] + 2)
        swap[1, len(x)](pair, (scale, (shift,)))
        return transformed(x), transformed(x, scale, negate=True, bias=bias, shift=shift), *pair

    compiled = compile_whole(model, backend=backend)
    for scale, shift in [(0.5, 3), (0.25, 4), (1.5, -5)]:
        x, bias = numbers(device, 3, 5), numbers(device, 5)
        expected = 2 * x + 1, -(x * scale + shift + bias), (x[None] + 2) * scale, (x[None] + 1) * shift
        assert_close(compiled(x, bias, scale, shift), expected)


def test_one_graph_serves_sizes_that_write_other_tensors(device):
    def model(x, limit):
        narrow, wide = x.new_zeros(len(x)), x.new_zeros(len(x))
        by_width[len(x)](x, narrow, wide=wide, limit=limit)
        return narrow, wide

    counter = CompileCounterWithBackend("aot_eager")
    compiled = compile_whole(model, backend=counter, dynamic=True)
    for rows, width, limit in [(3, 5, 8), (4, 9, 8), (2, 9, 20)]:
        x = numbers(device, rows, width)
        assert_close(compiled(x, limit), (x.sum(1) * (width <= limit), x.sum(1) * (width > limit)))
    assert counter.frame_count == 1


def test_only_a_size_that_the_kernel_must_know_gets_its_own_graphs(device):
    def model(x, k):
        out = x.new_empty(len(x), k)
        best[len(x)](x, out, k)
        return out

    counter = CompileCounterWithBackend("aot_eager")
    compiled = compile_whole(model, backend=counter, dynamic=True)
    for rows, k in [(4, 2), (5, 2), (6, 3), (7, 3)]:
        x = numbers(device, rows, 9)
        assert_close(compiled(x, k), x.topk(k).values)
    assert counter.frame_count <= 2


@pytest.mark.usefixtures("symbols_from_data")
def test_a_grid_that_depends_on_the_data(device):
    compiled = compile_whole(lambda x: transformed(x[x[:, 0] > 0.5]))
    for x in (numbers(device, 8, 3), numbers(device, 8, 3) / 2):
        assert_close(compiled(x), 2 * x[x[:, 0] > 0.5] + 1)


def with_shared_memory(x, given):
    """Writes to views and to its argument, in place, and beside tensors that only start out equal."""
    rows = x.shape[0]
    sums = x.new_zeros(3, rows)
    in_place, halves, detached = x + 1, torch.cat([x, 2 * x], 1), x + 2
    store_then_sum[rows](in_place, in_place, sums[0])
    store_then_sum[rows](halves[:, 1:], halves[:, :-1], sums[1])
    store_then_sum[rows](detached.detach(), detached, sums[2])
    swap[1, rows](Pair(halves[None, :, ::2], halves[None, :, 1::2]), (2.0, (3,)))
    affine[rows - 1](x[1:], given[1:])
    source = x.sin()
    mirrored = source.clone()
    reverse_rows[rows](source, mirrored)
    turned = x.new_zeros(x.shape[1], rows)
    affine[rows](x, turned.T)
    pairs = torch.complex(x, x)
    affine[rows](x, pairs.imag)
    mirrored_pairs = torch.empty_like(pairs)
    reverse_rows[rows](pairs, mirrored_pairs)
    return in_place, halves, detached, sums, mirrored, turned, mirrored_pairs


@pytest.mark.parametrize(
    ("backend", "mode"),
    [
        ("aot_eager", torch.enable_grad),
        ("aot_eager", torch.inference_mode),
        pytest.param("inductor", torch.enable_grad, marks=pytest.mark.slow),
    ],
    ids=["aot_eager", "inference", "inductor"],
)
def test_tensors_that_share_memory(device, backend, mode):
    compiled = compile_whole(with_shared_memory, backend=backend, dynamic=True)
    for rows, width in [(4, 6), (5, 7)]:
        with mode():
            x = numbers(device, rows, width)
            found, expected = (x.new_zeros(rows + 2, width) for _ in "ab")
            assert_close(compiled(x, found[2:]), with_shared_memory(x, expected[2:]))
            assert_close(found, expected)
            assert_close(found[3:], 2 * x[1:] + 1)


def test_inputs_that_share_memory(device):
    def model(x, out, sums):
        store_then_sum[len(x)](x, out, sums)

    for views in (lambda t: (t, t), lambda t: (t[:, 1:], t[:, :-1]), lambda t: (t[:2], t[2:])):
        torch.compiler.reset()
        found = numbers(device, 4, 5), torch.zeros(4, device=device)
        expected = [each.clone() for each in found]
        compile_whole(model)(*views(found[0]), found[1])
        model(*views(expected[0]), expected[1])
        assert_close(found, expected)


def summed(x, out, sums):
    store_then_sum[len(x)](x, out, sums)


def assert_same_effects(compiled, model, views, device):
    found = numbers(device, 9, 5), torch.zeros(3, device=device)
    expected = [each.clone() for each in found]
    for function, (memory, sums) in ((compiled, found), (model, expected)):
        function(*views(memory), sums)
    assert_close(found, expected)


@pytest.mark.parametrize(
    "options",
    [
        {"dynamic": False},
        pytest.param({"dynamic": True}, marks=pytest.mark.slow),
        pytest.param({"backend": "inductor", "dynamic": False}, marks=pytest.mark.slow),
    ],
    ids=["static", "dynamic", "inductor"],
)
def test_inputs_that_overlap_otherwise_in_later_calls(device, options):
    def model(x, out, sums):
        store_then_sum[len(x)](x[:, 1:], out[:, 1:], sums)
        sums += x.sum(1)

    compiled = compile_whole(model, **options)
    apart, same, lower = lambda t: (t[:3], t[6:]), lambda t: (t[:3], t[:3]), lambda t: (t[3:6], t[3:6])
    for views in (apart, same, lower, lambda t: (t[:3].clone(), t[:3]), apart, same):
        assert_same_effects(compiled, model, views, device)


@pytest.mark.slow
def test_inductor_copies_an_input_that_has_an_offset(device):
    def model(x, out, sums):
        before = out.clone()
        affine[len(x)](x[:, 1:], out[:, 1:])
        sums += (before * out).sum(1)

    compiled = compile_whole(model, backend="inductor")
    assert_same_effects(compiled, model, lambda t: (t[6:].clone(), t[1:4]), device)


def test_an_input_may_come_to_overlap_a_modules_buffer(device):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(5, 5)
            self.register_buffer("cache", torch.ones(3, 5))

        def forward(self, batch, shift):
            sums = batch["x"].new_empty(3)
            store_then_sum[3](batch["x"], self.cache, sums)
            return sums + self.layer(self.cache).sum(1) + torch.from_numpy(shift).to(device)

    model = Model().to(device)
    twin, compiled, shift = copy.deepcopy(model), compile_whole(model), np.ones(3, np.float32)
    x = numbers(device, 3, 5)
    with torch.no_grad():
        assert_close(compiled({"x": x}, shift), twin({"x": x}, shift))
        assert_close(compiled({"x": model.cache[:]}, shift), twin({"x": twin.cache[:]}, shift))


def test_inputs_that_lie_apart_share_one_graph(device):
    counter = CompileCounterWithBackend("aot_eager")
    compiled = compile_whole(summed, backend=counter)
    for views in (lambda t: (t[:3].clone(), t[:3]), lambda t: (t[:3], t[3:6]), lambda t: (t[6:], t[1:4])):
        assert_same_effects(compiled, summed, views, device)
    assert counter.frame_count == 1


def test_a_graph_from_make_fx_takes_inputs_that_overlap(device):
    graph = make_fx(summed)(numbers(device, 3, 5), numbers(device, 3, 5), numbers(device, 3))
    assert_same_effects(graph, summed, lambda t: (t[:3], t[:3]), device)
    compiled = compile_whole(graph)
    assert_same_effects(compiled, summed, lambda t: (t[:3], t[6:]), device)
    with pytest.raises(Exception, match="store_then_sum writes a tensor that shares memory"):
        assert_same_effects(compiled, summed, lambda t: (t[:3], t[:3]), device)


@pytest.mark.slow
def test_inductor_may_drop_a_clone_in_a_graph_from_make_fx(device):
    def model(x):
        source = x.sin()
        mirrored = source.clone()
        reverse_rows[len(x)](source, mirrored)
        return mirrored

    x = numbers(device, 4, 3)
    for mode in (torch.enable_grad, torch.inference_mode):
        with mode():
            assert_close(compile_whole(make_fx(model)(x), backend="inductor")(x), x.sin().flip(0))


def test_an_overlap_between_two_storages_is_refused(device):
    compiled = compile_whole(summed)
    assert_same_effects(compiled, summed, lambda t: (t[:3], t[6:]), device)
    with pytest.raises(Exception, match="has another storage"):
        assert_same_effects(compiled, summed, lambda t: (t[:3], torch.from_dlpack(t[1:4])), device)


def test_sharing_that_pytorch_cannot_trace_is_refused(device):
    def model(x):
        y = x + 1
        affine[len(x)](y[:, 1:].detach(), y[:, :-1].detach())
        return y

    with pytest.raises(Exception, match="affine writes a tensor that shares memory"):
        compile_whole(model)(numbers(device, 2, 4))


@pytest.mark.slow
def test_inductor_copies_no_output(device, launches):
    def model(x, given):
        stacked = x.new_empty(2, *x.shape)
        affine[len(x)](x, stacked[0])
        affine[len(x)](stacked[0], stacked[1])
        affine[len(x)](x, given)
        return transformed(x), stacked

    x, given = numbers(device, 3, 5), numbers(device, 3, 5)
    (out, stacked), (code,) = torch._inductor.utils.run_and_get_code(torch.compile(model, fullgraph=True), x, given)
    assert_close((out, given, stacked[1]), (2 * x + 1, 2 * x + 1, 4 * x + 3))
    assert "_fused" not in code
    assert ".copy_(" not in code
    if device == "cpu":
        pairs = [(x, stacked[0]), (stacked[0], stacked[1]), (x, given), (x, out)]
        addresses = [{tuple(map(torch.Tensor.data_ptr, pair)) for pair in each} for each in (pairs, launches["affine"])]
        assert addresses[0] == addresses[1]


@pytest.mark.parametrize(
    "options",
    [
        {"backend": "eager"},
        {"backend": "aot_eager", "dynamic": True},
        pytest.param({"mode": "reduce-overhead"}, marks=pytest.mark.slow),
    ],
    ids=["eager", "aot_eager", "reduce-overhead"],
)
def test_the_example_has_pytorchs_loss_and_gradient(device, options):
    cross_entropy = example["CrossEntropy"]

    def model(logits, target):
        return cross_entropy.apply(logits * 2, target).mean()

    counters.clear()
    compiled = torch.compile(model, fullgraph=True, **options)
    # A CUDA graph is recorded in the second run, and replayed from the third on.
    for run in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        rows = 3 + run * ("dynamic" in options)
        logits, target = numbers(device, rows, 11).requires_grad_(), torch.randint(11, (rows,), device=device)
        expected = torch.nn.functional.cross_entropy(logits * 2, target)
        expected = expected, torch.autograd.grad(expected, logits)
        for function in (model, compiled):
            loss = function(logits, target)
            assert_close((loss.detach().clone(), torch.autograd.grad(loss, logits)), expected)
    assert counters["stats"]["unique_graphs"] == 1
    assert device == "cpu" or not counters["inductor"]["cudagraph_skips"]


def test_the_example_runs(device, capsys):
    if device == "cpu":
        pytest.skip("it makes CUDA tensors")
    example["main"]()
    assert "Matches PyTorch" in capsys.readouterr().out


def test_a_gradient_is_never_lost(device):
    x = numbers(device, 2, 3)
    tracked = x.clone().requires_grad_()
    for model in (lambda x: transformed(x) + x, lambda x: affine[2](x.detach(), x * 2)):
        with pytest.raises(Exception, match="of affine requires a gradient"):
            compile_whole(model)(tracked)
    compiled = compile_whole(transformed)
    with torch.no_grad():
        assert_close(compiled(tracked), 2 * x + 1)
    for model in (compiled, make_fx(lambda x: transformed(x))(x), torch.compile(transformed, backend="aot_eager")):
        with pytest.raises(Exception, match="requires a gradient"):
            model(tracked)


def test_a_step_changes_a_parameter_and_autograd_notices(device):
    @torch.no_grad()
    def step(weight):
        affine[len(weight)](weight, weight)

    weight = torch.nn.Parameter(numbers(device, 2, 3))
    expected, stale = 2 * weight.detach() + 1, (weight * weight).sum()
    compile_whole(step)(weight)
    assert_close(weight.detach(), expected)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


def test_writing_a_tensor_that_autograd_saved_gives_no_wrong_gradient(device):
    def model(x, factors):
        saved = factors + 1
        product = x * saved
        affine[2](saved, saved)
        return product + saved

    x, factors = numbers(device, 2, 3), numbers(device, 2, 3)
    for function in (model, compile_whole(model), compile_whole(make_fx(model)(x, factors))):
        with pytest.raises(Exception, match="modified by an inplace operation"):
            function(x.clone().requires_grad_(), factors).sum().backward()


def test_a_launch_runs_if_dynamo_compiles_only_the_question_whether_it_is_compiling(device, monkeypatch):
    """It may, in a function that it has given up on, if coopbench was imported before PyTorch."""
    monkeypatch.setattr("coopbench.kernels.caller.is_compiling", iter([True, False]).__next__)
    x = torch.ones(2, 3, device=device)
    affine[2](x, out=x)
    assert (x == 3).all()


def test_a_graph_is_not_reused_for_another_kernel(device, monkeypatch):
    def multiplier(factor):
        @tile.jit
        def multiply(x):
            row = x[tile.program_id()]
            tile.store(row, tile.load(row) * factor)

        if device == "cpu":
            interpret_launches(monkeypatch.setattr, multiply)
        return multiply

    by_kernel, by_launch = compile_whole(lambda kernel, x: kernel[2](x)), compile_whole(lambda launch, x: launch(x))
    x = torch.ones(2, 3, device=device)
    for kernel in (multiplier(2), multiplier(3)):
        by_kernel(kernel, x)
        by_launch(kernel[2], x)
    assert (x == 36).all()


def test_a_global_that_changes_what_is_written_is_noticed(device, monkeypatch):
    def model(x):
        narrow, wide = x.new_zeros(2), x.new_zeros(2)
        by_width[2](x, narrow, wide, 8)
        return narrow

    compiled, x = compile_whole(model), numbers(device, 2, 3)
    assert_close(compiled(x), x.sum(1))
    monkeypatch.setitem(globals(), "WRITES_SECOND", True)
    with pytest.raises(RuntimeError, match="by_width now writes a tensor that it only read"):
        compiled(x)


def test_what_a_graph_cannot_hold_breaks_it_and_still_runs(device):
    def model(x):
        return transformed(x + 1, np.float32(3))

    x = numbers(device, 2, 3)
    with pytest.raises(Exception, match="more_than_tensors_and_python_numbers"):
        compile_whole(model)(x)
    assert_close(torch.compile(model, backend="aot_eager")(x), 3 * x + 4)


def test_mistakes_are_named_when_the_graph_is_traced(device):
    x = numbers(device, 2, 3)
    for message, model in {
        "the grid of affine is": lambda x: affine[-1](x, x),
        "affine takes": lambda x: affine[2](x),
        "test_torch_tile_kernels.py": lambda x: affine[2](x, x.new_empty(2, 4)),
        "transform such as vmap": torch.vmap(lambda x: transformed(x[None])),
    }.items():
        with pytest.raises(Exception, match=message):
            compile_whole(model)(x)


def rotated(x):
    both = torch.cat([x, transformed(x, np.float32(3))], 1)
    swap[1, x.shape[0]](Pair(both[None, :, ::2], both[None, :, 1::2]), (2.0, (x.shape[0],)))
    return both


@pytest.mark.parametrize("options", [{}, {"pre_dispatch": True}, {"tracing_mode": "symbolic"}], ids=str)
def test_make_fx_records_the_launch(device, options):
    graph = make_fx(rotated, **options)(numbers(device, 3, 4))
    later = numbers(device, 5 if "tracing_mode" in options else 3, 4)
    assert_close(graph(later), rotated(later))


def test_a_view_is_found_in_a_base_with_other_strides(device):
    graph = make_fx(lambda x, out: affine[2](x, out[1:]))(numbers(device, 2, 4), numbers(device, 3, 4))
    x, out = numbers(device, 2, 4), torch.zeros(4, 3, device=device).T
    graph(x, out)
    assert_close(out, torch.cat([0 * x[:1], 2 * x + 1]))


@pytest.mark.parametrize("is_strict", [False, True])
def test_export(device, is_strict):
    class Model(torch.nn.Module):
        def forward(self, x):
            both = torch.cat([x, transformed(x)], 1)
            store_then_sum[x.shape[0]](both[:, 1:], both[:, :-1], x.new_empty(x.shape[0]))
            return both

    shapes = [{0: torch.export.Dim("rows", min=2, max=1000)}]
    program = torch.export.export(Model(), (numbers(device, 3, 4),), dynamic_shapes=shapes, strict=is_strict)
    torch.export.save(program, saved := io.BytesIO())
    later = numbers(device, 5, 4)
    for each in (program, program.run_decompositions(), torch.export.load(io.BytesIO(saved.getvalue()))):
        assert_close(each.module()(later), Model()(later))


def test_fake_tensors_are_checked_and_not_launched(device):
    with torch._subclasses.FakeTensorMode():
        x = torch.empty(3, 100, dtype=torch.bfloat16, device=device)
        assert transformed(x)._version
        with pytest.raises(ValueError, match="length"):
            affine[3](x, x[:, 1:])


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_torchscript_is_refused(device):
    with pytest.raises(RuntimeError, match="would leave the launch of affine out"):
        torch.jit.trace(lambda x: affine[2](x, x) or x, numbers(device, 2, 3))


PROGRAM = """
import sys
sys.path.insert(0, {folder!r})
import torch
from torch._dynamo.utils import counters
from torch_launches import interpret_launches
from coopbench import tile

torch._inductor.config.fx_graph_cache = True

@tile.jit
def kernel(first, second):
    tile.store({target}, tile.load(first) + tile.load(second))

if {device!r} == "cpu":
    interpret_launches(setattr, kernel)
first, second = torch.ones(3, device={device!r}), torch.full((3,), 2.0, device={device!r})
torch.compile(lambda first, second: kernel[1](first, second), fullgraph=True)(first, second)
print(int(first[0]), int(second[0]), counters["inductor"]["fxgraph_cache_hit"])
"""


@pytest.mark.slow
def test_inductors_cache_serves_another_process_only_for_the_same_kernel(device, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    path = tmp_path / "program.py"
    for target, expected in [("first", "3 2 0"), ("second", "1 3 0"), ("first", "3 2 1")]:
        path.write_text(PROGRAM.format(folder=str(Path(__file__).parent), device=device, target=target))
        assert python(path).stdout.strip() == expected
