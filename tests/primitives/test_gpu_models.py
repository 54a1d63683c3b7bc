"""What nvidia-smi's listing says of the GPU, against a script that stands in for it."""

import pytest

from coopbench.primitives import gpu_models

H100 = "NVIDIA H100 80GB HBM3, 9.0, Disabled"
T4 = "Tesla T4, 7.5, [N/A]"


@pytest.mark.parametrize(
    ("lines", "visible", "expected"),
    [
        ([H100, H100], None, ("NVIDIA H100 80GB HBM3", 90)),
        ([T4, T4], "1,0", ("Tesla T4", 75)),
        ([T4], "GPU-8932f937", ("Tesla T4", 75)),
        ([T4], "1", None),
        ([T4], "", None),
        ([H100, T4], None, None),
        ([H100.replace("Disabled", "Enabled")], None, None),
        (["No devices were found"], None, None),
        ([], None, None),
    ],
)
def test_the_model_is_known_only_if_cuda_could_show_no_other(tmp_path, monkeypatch, request, lines, visible, expected):
    script = tmp_path / "nvidia-smi"
    script.write_text("#!/bin/sh\n" + "".join(f"echo '{line}'\n" for line in lines))
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    gpu_models._models.cache_clear()
    request.addfinalizer(gpu_models._models.cache_clear)
    assert gpu_models.only_model() == expected
