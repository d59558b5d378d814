"""Ascend's raw logs, MindSpore's parsed files and msprof's exports."""

from profdb.ingest.ascend.layout import find

__all__ = ["find"]
