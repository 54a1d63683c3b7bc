"""A document as one HTML page that needs no other file. Its templates, styles and scripts are in `templates/`."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path

import jinja2
import pandas as pd

from . import charts
from .document import Document
from .importance import FEWEST_TRIALS
from .labels import Row, printable
from .study_views import StudyView, study_views
from .summary import ABOUT_WINNERS
from .sweeps import SCORES, Sweep

MOST_ROWS = 2000
MOST_STUDIES = 1000


def page_text(
    document: Document, studies: Sequence[StudyView] = (), uncharted: int = 0, sweeps: Sequence[Sweep] = ()
) -> str:
    anchors = {study.key: f"study-{number}" for number, study in enumerate(studies)}
    anchors |= {sweep.key: f"benchmark-{number}" for number, sweep in enumerate(sweeps)}
    return _template().render(
        document=document,
        before_studies=[section for section in document.sections if section.title in ABOUT_WINNERS],
        after_studies=[section for section in document.sections if section.title not in ABOUT_WINNERS],
        studies=studies,
        sweeps=sweeps,
        before_sweeps=SCORES,
        anchors=anchors,
        uncharted=uncharted,
    )


def report_page(document: Document, trials: pd.DataFrame, winners: Sequence[Row], sweeps: Sequence[Sweep]) -> str:
    """With charts for the newest of the studies that have a winner on the page, or a failure."""
    studies, uncharted = study_views(trials, winners[:MOST_ROWS], MOST_STUDIES)
    return page_text(document, studies, uncharted + len(winners[MOST_ROWS:]), sweeps)


def _compact(html: str) -> str:
    """Leave out the end tags, line ends and quotes that HTML makes optional, a tenth of a page of many studies.

    Users' text cannot match, since its quotes and brackets have been escaped.
    """
    without_end_tags = re.sub(r"</(t[dhr]|d[dt])>\n?", "", html)
    without_line_ends = re.sub(r"(</(?:div|figure|h[34]|p|table)>)\n+", r"\1", without_end_tags)
    return re.sub(r'="([\w.%+-]+)"(?=[ >])', r"=\1", without_line_ends)


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters["anchor"] = lambda title: re.sub(r"\W+", "-", title.lower())
    environment.filters["compact"] = _compact
    environment.filters["percent"] = lambda share: f"{round(100 * share, 1):g}%"
    environment.globals.update(shades=charts.SHADES, near=charts.NEAR, fewest_trials=FEWEST_TRIALS)
    return environment.get_template("page.html")
