"""What runs inside a PyTorch job. It needs nothing but PyTorch and Python 3.9, and imports nothing of profdb.

`profdb run --torch` puts the folder `startup` on the job's path, whose `sitecustomize` loads this package under a name
of its own. So its modules import each other relatively.
"""

SETTINGS = "PROFDB_TORCH"
"""The variable that holds the recorder's settings, as JSON."""

BEGAN, ENDED = ".began", ".ended"
"""Each process leaves a file with the first suffix when it starts to record, and one with the second when it is done or
gives up. That one says why, if nothing was recorded."""
