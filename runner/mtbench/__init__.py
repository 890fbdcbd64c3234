"""Run MT-Bench from Python. See docs/api.md."""

__version__ = "0.1.0"

from mtbench.api import (
    agreement,
    compare,
    dry_run,
    dry_run_async,
    export,
    import_files,
    items,
    run,
    run_async,
    show,
)
from mtbench.progress import Progress
from mtbench.statistics.types import Report
from mtbench_backends.calls import Reply, Request, Usage
from mtbench_backends.errors import Error, UsageError
from mtbench_backends.function import Function

__all__ = [
    "Error",
    "Function",
    "Progress",
    "Reply",
    "Report",
    "Request",
    "Usage",
    "UsageError",
    "agreement",
    "compare",
    "dry_run",
    "dry_run_async",
    "export",
    "import_files",
    "items",
    "run",
    "run_async",
    "show",
]
