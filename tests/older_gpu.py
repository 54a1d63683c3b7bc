"""Makes the GPU pass for an older one. Kernels are built as PTX for that architecture, under its limits."""

import dataclasses
import functools

from cuda.core import ObjectCode

from coopbench.primitives.build import compiler
from coopbench.primitives.frontends.numba_cuda import plain_kernels
from coopbench.primitives.machine import gpu_models, targets


def pass_for(name):
    older = targets.parse_arch(name)
    real = targets.current_gpu().arch
    describe_gpu, link_cubin = targets.describe_gpu, compiler.Link.cubin

    def cubin_from_older_ptx(link):
        """A debug build is not linked as a whole, and so has no such PTX."""
        if link.arch != older or any(code.code_type != "ltoir" for code in link.objects):
            return link_cubin(dataclasses.replace(link, arch=real) if link.arch == older else link)
        ptx = link.ptx()
        assert f".target {name}" in ptx
        cubin = link_cubin(
            dataclasses.replace(link, objects=[ObjectCode.from_ptx(ptx.encode())], arch=real, prune=False)
        )
        # Linked so, a kernel's report counts the real GPU's reserved kibibyte, which the older card has room beside.
        return dataclasses.replace(cubin, static_shared_bytes=link_cubin(link).static_shared_bytes)

    targets.describe_gpu = functools.cache(
        lambda ordinal: dataclasses.replace(describe_gpu(ordinal), arch=older, gpu=name)
    )
    gpu_models.only_model = lambda: None
    plain_kernels.Arch = lambda *capability: older
    compiler.Link.cubin = cubin_from_older_ptx
