"""Which compilers a program loads, and which of them gets a kernel. Each test needs a process of its own."""

import importlib.util
import tomllib

import pytest
from support import ROOT, python

from coopbench.primitives import frontends

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("numba_cuda_mlir"), reason="needs numba-cuda-mlir"),
]

IMPORTS = {"numba": "from numba import cuda", "numba_cuda_mlir": "from numba_cuda_mlir import cuda"}
LOADED = "print(*sorted({name.partition('.')[0] for name in sys.modules} & {'numba', 'numba_cuda_mlir'}))"
TUNABLE = """
import sys
import numpy as np
import coopbench as cb
{import_cuda}

@cb.autotune(
    inputs=lambda: dict(src=np.ones(4096, "i4"), dst=np.zeros(4096, "i4")),
    reference=lambda src: dict(dst=src),
    grid=lambda src, tile_size: -(-src.size // tile_size),
    dtypes=["int32"],
)
def copy(policy):
    load = cb.block.load("int32", policy=policy)
    store = cb.block.store("int32", policy=load.policy)

    @cb.jit
    def kernel(src, dst):
        items = cuda.local.array(load.items_per_thread, np.int32)
        load(src[cuda.blockIdx.x * load.tile_size :], items)
        store(items=items, dst=dst[cuda.blockIdx.x * load.tile_size :])

    return kernel
"""


def output_of(script, **options):
    run = python("-c", script, **options)
    assert run.returncode == 0, run.stderr
    return run.stdout.split()


@pytest.mark.parametrize("package", IMPORTS)
def test_a_program_loads_only_its_own_compiler_even_if_its_wrappers_come_first(package):
    script = f"""
import sys
import coopbench as cb
add = cb.block.sum("int32", 64)
assert not {{"numba", "numba_cuda_mlir"}} & set(sys.modules)
{IMPORTS[package]}
most = cb.block.reduce("int32", 64, op=lambda a, b: max(a, b))

@cb.jit
def kernel(out):
    out[0] = add(cuda.threadIdx.x) + most(out[1])

assert ".maxntid 64" in cb.compile(kernel, "void(int32[::1])", arch="sm_80").ptx
{LOADED}
"""
    assert output_of(script) == [package]


@pytest.mark.parametrize("compiler", [frontends.NUMBA_CUDA, frontends.MLIR])
def test_a_front_end_is_set_up_once_if_coopbench_itself_imports_the_compiler(compiler):
    script = f"""
import warnings
import coopbench as cb
from coopbench.primitives import frontends
cb.block.sum("int32", 64)
warnings.filterwarnings("error", "the wrappers will not work")
frontends.load("{compiler}")
print(frontends._front_end.cache_info().misses)
"""
    assert output_of(script) == ["1"]


def test_one_wrapper_serves_both_compilers_in_one_process():
    script = """
import re
import coopbench as cb
from numba import cuda
from numba_cuda_mlir import cuda as mlir

by_numba = cb.block.reduce("float16", 64, op=lambda a, b: a + b)
by_mlir = cb.block.reduce("float16", 64, op=mlir.jit(device=True)(lambda a, b: a * b))

def kernel_for(cuda):
    @cb.jit
    def kernel(x):
        x[0], x[1] = by_numba(x[cuda.threadIdx.x]), by_mlir(x[cuda.threadIdx.x])
    return kernel

for each in (cuda, mlir):
    ptx = cb.compile(kernel_for(each), "void(float16[::1])", arch="sm_80").ptx
    assert not re.search(r"\\bcall\\b", ptx)
    print(ptx.count(".param .u64") + ptx.count(".param .b64"))
"""
    assert output_of(script) == ["7", "5"], "each compiler has its own count of parameters for an array"


def test_an_operator_does_not_change_when_the_program_also_loads_the_other_compiler():
    """So what `coopbench build` compiles, with both loaded, is what the program looks for."""
    script = f"""
import coopbench as cb
{IMPORTS["numba_cuda_mlir"]}
for _ in range(2):
    print(cb.block.reduce("int32", 32, op=lambda a, b: a + b)._primitive.op.name)
    __import__("numba.cuda")
"""
    alone, beside_the_other = output_of(script)
    assert alone == beside_the_other


def test_a_fork_can_compile_after_its_parent_has(tmp_path):
    script = f"""
import multiprocessing
import coopbench as cb
{IMPORTS["numba_cuda_mlir"]}
cb.block.reduce("int32", 32, op=lambda a, b: a + b)
child = multiprocessing.get_context("fork").Process(
    target=lambda: cb.block.reduce("int32", 32, op=lambda a, b: a * b), daemon=True
)
child.start()
child.join(60)
print(child.exitcode)
"""
    assert output_of(script, env={"COOPBENCH_CACHE": str(tmp_path)}) == ["0"]


def test_a_kernel_keeps_its_key_in_the_tables_when_its_imports_change(tmp_path):
    keys = []
    for import_cuda in IMPORTS.values():
        (tmp_path / "kernels.py").write_text(TUNABLE.format(import_cuda=import_cuda))
        script = "from kernels import copy; w = copy._workload; print(w.problem(w.dtypes[0], None).code)"
        keys += output_of(script, cwd=tmp_path, env={"PYTHONDONTWRITEBYTECODE": "1"})
    assert len(keys) == 2
    assert keys[0] == keys[1]


@pytest.mark.gpu
def test_a_winner_that_one_compiler_tuned_serves_both(home, tmp_path):
    for package, import_cuda in IMPORTS.items():
        (tmp_path / f"with_{package}.py").write_text(TUNABLE.format(import_cuda=import_cuda))
    arguments = ["tune", "with_numba_cuda_mlir.py:copy", "--trials", "4", "--jobs", "2"]
    tune = f"import sys\nfrom coopbench.cli import main\ntry: main({arguments})\nfinally: print('loaded:'); {LOADED}"
    assert output_of(tune, cwd=tmp_path)[-2:] == ["loaded:", "numba_cuda_mlir"]
    for package in IMPORTS:
        call = f"""
from with_{package} import copy, np
copy(src := np.arange(5000, dtype="i4"), dst := np.zeros_like(src))
print(copy.policy().source, (src == dst).all())
"""
        assert output_of(call, cwd=tmp_path) == ["measured", "True"]


def test_the_simulator_is_refused_by_name():
    script = f"import numpy, coopbench as cb\n{IMPORTS['numba_cuda_mlir']}\ncb.jit(cuda.jit(lambda x: None))[1, 1](1)"
    assert "numba-cuda-mlir has no simulator" in python("-c", script, env={"NUMBA_ENABLE_CUDASIM": "1"}).stderr


def test_the_extra_asks_for_the_series_that_the_front_end_checks_for():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    (requirement,) = extras["mlir"]
    assert requirement.startswith(f"{frontends.MLIR}>={frontends.MLIR_SERIES}.")
    assert requirement in extras["dev"]
