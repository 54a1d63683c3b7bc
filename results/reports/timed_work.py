"""Says what a trial's time is for."""

from coopbench.results.wording import describe_work

from .document import Cell
from .labels import Row
from .old_records import work_of_old_record


def timed_on(row: Row) -> Cell:
    """The count of items, with their shape and the like as its subtext. An estimate's is empty."""
    if not row["items"]:
        return Cell("")
    items, _, details = _work(row).partition(": ")
    latency = "for latency, with its data in the cache" if row["latency"] else ""
    return Cell(items, subtext=", ".join(filter(None, [details, latency])))


def _work(row: Row) -> str:
    if row["call"]:
        return describe_work(row["items"], remark=row["call"])
    # A block workload's size is its tile. The study of a free tile has winners for several, so its record cannot say.
    tile = row["size"] if row["code"] is None else None
    return row["work"] or work_of_old_record(row) or describe_work(row["items"], tile, noun="tile")
