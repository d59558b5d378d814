"""Which slices mark a step."""

import re

from profdb.db.meanings.names import built_in_match
from profdb.ingest.reader.recording import Site

_ITERATION = re.compile(r"Iteration ([0-9]{1,18})")


def mark_step(site: Site, marker: str | None) -> None:
    """By the profilers' own names, or by the user's `--step-marker`."""
    # The device's copy of a marker is not another step.
    if site.kind == "gpu_user_annotation":
        return
    if marker is not None:
        match = re.search(marker, site.name)
    elif site.category == "Iteration Time":
        match = _ITERATION.fullmatch(site.name)
    else:
        match = built_in_match("step_mark", site.name)
    if match:
        number = match[1] if match.re.groups else None
        site.marks_step = True
        site.step = int(number) if number and re.fullmatch(r"[0-9]{1,18}", number) else None
