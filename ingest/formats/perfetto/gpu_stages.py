"""A GPU's render stage as the track event that says the same. PyTorch's CUPTI monitor writes its kernels so."""

from typing import Any

from profdb.ingest.formats.perfetto.schema import TrackEvent, signed
from profdb.ingest.formats.perfetto.sequences import Generation
from profdb.ingest.formats.perfetto.tracks import Tracks

# By the stage's name. An unnamed stage is a kernel.
_CATEGORIES = {
    "": "kernel",
    "Kernel": "kernel",
    "Memcpy": "gpu_memcpy",
    "Memset": "gpu_memset",
    "Annotation": "gpu_user_annotation",
}


def as_track_event(stage: Any, generation: Generation, tracks: Tracks) -> Any:
    names = generation.interned["gpu_specifications"]
    stage_name, queue = names.get(signed(stage.stage_iid), ""), signed(stage.hw_queue_iid)
    event = TrackEvent(
        track_uuid=tracks.of_gpu_queue(stage.gpu_id, queue, names.get(queue, "")) % 2**64,
        categories=[_CATEGORIES.get(stage_name, "gpu_stage").encode()],
        name=stage.name or stage_name.encode(),
    )
    if stage.name_iid:
        event.name_iid = stage.name_iid
    for extra in stage.extra_data:
        if extra.value.isdigit() and len(extra.value) < 19:
            event.debug_annotations.add(name=extra.name, int_value=int(extra.value))
        else:
            event.debug_annotations.add(name=extra.name, string_value=extra.value)
    if not stage.extra_data and stage.event_id:
        # A writer that tells nothing more numbers each stage as its launch.
        event.debug_annotations.add(name=b"correlation", uint_value=stage.event_id)
    return event
