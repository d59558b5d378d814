"""MindInsight's profiler routes, translated onto profdb's queries, so that scripts written for it keep working."""

from fastapi import APIRouter

from profdb.web.mindinsight import cluster, devices, minddata, operators, steps
from profdb.web.mindinsight.asking import error_code

PREFIX = "/v1/mindinsight/profile"

router = APIRouter(prefix=PREFIX, tags=["MindInsight"])
for _part in (operators, steps, minddata, devices, cluster):
    router.include_router(_part.router)

__all__ = ["PREFIX", "error_code", "router"]
