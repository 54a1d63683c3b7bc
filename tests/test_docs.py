import re
import runpy
import sys
from types import ModuleType

import pytest
from support import ROOT, python

import coopbench as cb

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in PAGES
    # The tutorial's blocks build on each other, so test_tutorial.py runs them.
    if page.stem != "tutorial"
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


def needs_torch(name):
    return "import torch" in EXAMPLES[name]


def needs_gpu(name):
    return needs_torch(name) or ".tune_on(" in EXAMPLES[name]


@pytest.mark.kernel
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.gpu] if needs_gpu(name) else []) for name in EXAMPLES]
)
def test_examples_run(name, monkeypatch, home, tmp_path):
    """Each has assertions of its own."""
    module = ModuleType("example")
    if needs_torch(name):
        pytest.importorskip("torch")
        # torch.compile imports the module of the function that it traces, and remembers it by its name.
        module = ModuleType(name.replace("-", "_"))
        monkeypatch.setitem(sys.modules, module.__name__, module)
    assert "assert " in EXAMPLES[name]
    # A tile kernel is compiled from its source, which must be in a file.
    path = tmp_path / f"{name}.py"
    path.write_text(EXAMPLES[name])
    exec(compile(EXAMPLES[name], path, "exec"), vars(module))


def test_the_api_reference_has_every_public_name():
    documented = re.findall(r"^\.\. auto\w+:: (?:coopbench\.)?(\w+)$", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    assert sorted(documented) == sorted(cb.__all__)


def test_the_tile_language_has_every_public_name():
    page = (ROOT / "docs/tile-kernels.md").read_text()
    assert [name for name in cb.tile.__all__ if not re.search(rf"[`@](tile\.)?{name}\b", page)] == []


def test_every_example_is_listed():
    listed = re.findall(r"^\| \[(\w+\.py)\]", (ROOT / "docs/examples.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(path.name for path in ROOT.glob("examples/*.py"))


def test_the_knob_reference_is_current():
    assert python(ROOT / "scripts/knob_reference.py").stdout == (ROOT / "docs/knobs.md").read_text(), "run make docs"


def test_the_figures_are_those_of_the_shipped_records(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    script = runpy.run_path(str(ROOT / "scripts/figures.py"))
    for page in script["PAGES"]:
        text = page.read_text()
        assert script["with_figures"](text) == text, "run make docs"
        assert script["with_figures"](text.replace("|---|", "|")) != text.replace("|---|", "|")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
