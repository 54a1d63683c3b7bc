"""Phrases that both the records and the reports use."""


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def describe_work(items: int, width: int | None = None, remark: str | None = None, noun: str = "row") -> str:
    """What a time is for, such as "67,108,864 items: 32,768 rows of 2,048, k = 32"."""
    details = []
    # A width that does not divide the items is not what was timed, as with a last tile that is not full.
    if width and items % width == 0:
        details.append(f"{counted(items // width, noun)} of {width:,}")
    if remark:
        details.append(remark)
    total = counted(items, "item")
    return f"{total}: {', '.join(details)}" if details else total
