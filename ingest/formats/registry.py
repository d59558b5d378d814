"""The formats. Finders that go by a vendor's file names come before those that go by content."""

from importlib.metadata import entry_points

from profdb.db.errors import ProfdbError
from profdb.ingest.formats import ascend, chrome, nsys, perfetto, rocprof, synapse, tensorflow, unread
from profdb.ingest.reader.source import Finder

ENTRY_POINT_GROUP = "profdb.finders"

BUILT_IN: list[Finder] = [
    ascend.find,
    synapse.find,
    rocprof.find,
    unread.find,
    tensorflow.find,
    nsys.find,
    perfetto.find,
    chrome.find,
]


def finders() -> list[Finder]:
    """Other packages' finders come first, so that they can take files which ours would read as plain traces."""
    added = []
    for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name):
        try:
            added.append(entry.load())
        except (ImportError, AttributeError) as error:
            raise ProfdbError(f"The reader {entry.name} ({entry.value}) cannot be loaded: {error}") from error
    return [*added, *BUILT_IN]
