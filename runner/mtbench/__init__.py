"""Run MT-Bench from Python. See docs/api.md."""

from mtbench.api import (
    agreement,
    compare,
    dry_run,
    dry_run_async,
    export,
    fetch,
    import_files,
    items,
    report,
    run,
    run_async,
    show,
)
from mtbench.progress import Progress
from mtbench.statistics.types import Report
from mtbench.version import VERSION as __version__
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
    "__version__",
    "agreement",
    "compare",
    "dry_run",
    "dry_run_async",
    "export",
    "fetch",
    "import_files",
    "items",
    "report",
    "run",
    "run_async",
    "show",
]
