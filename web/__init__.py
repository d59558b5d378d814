"""The web pages and the HTTP API. The server only reads."""

from profdb.web.app import create_app, serve
from profdb.web.reporting import report

__all__ = ["create_app", "report", "serve"]
