"""`map=`, `argmax` and the names of results, under PyTorch's compiler, export, autograd and vmap."""

import io

import numpy as np
import pytest
import torch

import coopbench as cb


def weighted(value, weight):
    return value * weight + 1


def numbers(device, *shape):
    return torch.randperm(int(np.prod(shape)), device=device).double().reshape(shape)


def test_maps_join_one_graph_with_dynamic_shapes(device):
    def call(x, weights):
        totals = cb.ops.reduce((x, weights), axis=1, map=weighted)
        count = cb.ops.reduce(x, map=lambda item: item > 3)
        return totals, count, cb.ops.scan(x, axis=0, map=np.square), cb.ops.argmax(x, axis=1), cb.ops.argmin(x)

    compiled = torch.compile(call, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows in 3, 5:
        x, weights = numbers(device, rows, 4), numbers(device, rows, 4)
        expected = weighted(x, weights).sum(1), (x > 3).sum(), (x * x).cumsum(0), x.argmax(1), x.argmin()
        torch.testing.assert_close(compiled(x, weights), expected)


def test_a_compiled_function_tells_closures_of_one_code_apart(device):
    def above(limit):
        return lambda item: item > limit

    count = torch.compile(lambda x, test: cb.ops.reduce(x, map=test), fullgraph=True, backend="aot_eager")
    assert [count(numbers(device, 9), above(limit)) for limit in (2, 6)] == [6, 2]


def test_a_map_has_no_gradient_and_a_count_or_an_index_needs_none(device):
    x, leaf = numbers(device, 5), numbers(device, 5).requires_grad_()
    for arrays in (leaf, x), (x, leaf):
        with pytest.raises(ValueError, match=r"reduce has no gradient through map=.*detach"):
            cb.ops.reduce(arrays, map=weighted)
    assert cb.ops.reduce(leaf, map=lambda item: item > 1) == 3
    assert cb.ops.argmax(leaf) == leaf.argmax()


def test_vmap_batches_each_array_of_a_map(device):
    x, weights = numbers(device, 3, 4), numbers(device, 4)
    found = torch.vmap(lambda row: cb.ops.reduce((weights, row), map=weighted))(x)
    torch.testing.assert_close(found, weighted(x, weights).sum(1))
    found = torch.vmap(lambda row: cb.ops.argmax(row, offsets=[1, 1, 4]))(x)
    assert found.tolist() == [[-1, row[1:].argmax()] for row in x]


def test_results_keep_their_names_in_a_graph_that_is_saved(device):
    class Best(torch.nn.Module):
        def forward(self, x):
            return cb.ops.topk(x, 2, key=torch.neg)

    x = numbers(device, 6)
    assert cb.ops.sort(x.clone().requires_grad_(), return_indices=True)._fields == ("values", "indices")
    least = torch.compile(lambda x: Best()(x).values, fullgraph=True, backend="aot_eager")(x)
    assert least.tolist() == [0, 1]
    torch.export.save(torch.export.export(Best(), (x,)), saved := io.BytesIO())
    saved.seek(0)
    assert torch.export.load(saved).module()(x).values.tolist() == [0, 1]
