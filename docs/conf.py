"""Sphinx's settings for the site that `make docs` builds.

The pages are plain Markdown whose links work on a code host. `complete_page` adapts them to the site.
"""

import re
import subprocess
import sys
from pathlib import Path

from sphinx.application import Sphinx

import coopbench

ROOT = Path(__file__).parent.parent

project = "coopbench"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = "coopbench"
html_show_copyright = False
html_copy_source = False
# A browser cannot fetch the excerpts for search results when the site is opened from disk.
html_show_search_summary = False
html_static_path = ["site.css"]
html_css_files = ["site.css"]

myst_heading_anchors = 3

# A name in single backticks links to that function or class, if the reference has it.
default_role = "py:obj"
napoleon_use_ivar = True
autodoc_member_order = "bysource"
autodoc_typehints = "none"
toc_object_entries_show_parents = "hide"

# These two are attributes of the package, and autodoc needs modules of those names.
sys.modules["coopbench.block"] = coopbench.block
sys.modules["coopbench.warp"] = coopbench.warp


def root_page(name: str) -> str:
    """The README or the changelog, with its links as seen from docs/."""
    return (ROOT / name).read_text().replace("](docs/", "](").replace("](CHANGELOG.md)", "](changelog.md)")


def example_listings() -> str:
    """A section with the code of each example."""
    names = sorted(path.name for path in ROOT.glob("examples/*.py"))
    return "".join(f"\n## {name}\n\n```{{literalinclude}} ../examples/{name}\n```\n" for name in names)


def command_help() -> str:
    """A section for each command, as Typer writes it."""
    command = [sys.executable, "-m", "typer", "coopbench.cli", "utils", "docs", "--name", "coopbench"]
    page = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    sections = page[page.index("\n## ") :]
    # Outside backticks, the two hyphens of an option would be typeset as a dash.
    return re.sub(r"(?<= )--[a-z-]+", r"`\g<0>`", sections)


def complete_page(app: Sphinx, name: str, source: list[str]) -> None:
    """Add a page's generated parts, and point its links to the README and the examples at their pages in the site."""
    (text,) = source
    if name == "index":
        text = f"{root_page('README.md')}\n{text}"
    elif name == "changelog":
        text = root_page("CHANGELOG.md")
    elif name == "examples":
        text += example_listings()
    elif name == "command-line":
        text += command_help()
    text = text.replace("](../README.md", "](index.md")
    # A code host shows a folder's README, and the site has no folders.
    text = text.replace("](../tests/spaces)", "](path:../tests/spaces/README.md)")
    source[0] = re.sub(r"\]\(\.\./examples/(\w+)\.py\)", r"](examples.md#\1py)", text)


def setup(app: Sphinx) -> None:
    app.connect("source-read", complete_page)
