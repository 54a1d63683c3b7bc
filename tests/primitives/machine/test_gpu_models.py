"""The names of cards, and what nvidia-smi's listing says of the GPU, against a script that stands in for it."""

import pytest

from coopbench.primitives.machine import gpu_models, targets
from coopbench.primitives.machine.targets import Arch, Target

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


@pytest.mark.parametrize(
    ("spelling", "name", "arch"),
    [
        ("l4", "L4", 89),
        ("L40", "L40", 89),
        ("rtx4090", "RTX 4090", 89),
        ("4090", "RTX 4090", 89),
        ("a100 40 gb", "A100 40GB", 80),
        ("A100-PCIE-40GB", "A100 40GB", 80),
        ("A100 80GB", "A100 80GB", 80),
        ("H100 SXM5", "H100", 90),
        ("h100-pcie", "H100 PCIe", 90),
        ("SM_86", "sm_86", 86),
    ],
)
def test_a_target_is_an_architecture_or_a_card(spelling, name, arch):
    target = targets.parse_target(spelling)
    assert (target.name, target.arch.number, target.gpu) == (name, arch, None)


def test_each_name_of_a_card_leads_to_it():
    for card in gpu_models.CARDS:
        assert gpu_models.cards_named(card.name) == [card]
        for name in card.driver_names:
            assert gpu_models.cards_named(name) == [card]
            assert gpu_models.listed_card(name) == gpu_models.find_card(card.capability, name) == card


def test_an_ambiguous_card_is_refused_with_those_that_it_could_be():
    with pytest.raises(ValueError, match="could be any of 'A100 80GB', 'A100 80GB PCIe', 'A100 40GB'"):
        targets.parse_target("A100")


@pytest.mark.parametrize("spelling", ["RTX 4090 Laptop GPU", "", "NVIDIA", "H1000"])
def test_an_unknown_card_is_refused_with_the_known_ones(spelling):
    with pytest.raises(ValueError, match=r"not an architecture or a known card.*'L4'"):
        targets.parse_target(spelling)


def test_a_named_card_is_measured_on_only_if_it_is_the_one_here(monkeypatch):
    here = Target(Arch(89), "NVIDIA GeForce RTX 4090")
    monkeypatch.setattr(targets, "_assumed_gpu", here)
    assert targets.find_target("RTX 4090") == targets.find_target("sm_89") == here
    assert (targets.find_target("L4").gpu, targets.find_target("L4").name) == (None, "L4")
