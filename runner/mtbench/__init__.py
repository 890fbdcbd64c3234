"""Run MT-Bench from Python. See docs/api.md."""

from mtbench.api.files import agreement, export, fetch, import_files, sheet
from mtbench.api.reading import compare, items, report, show
from mtbench.api.running import (
    dry_gate,
    dry_gate_async,
    dry_run,
    dry_run_async,
    gate,
    gate_async,
    run,
    run_async,
)
from mtbench.progress import Progress
from mtbench.statistics.types import Report
from mtbench.version import VERSION as __version__
from mtbench_backends.calls import Reply, Request, Usage
from mtbench_backends.errors import Error, UsageError
from mtbench_backends.model.function import Function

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
    "dry_gate",
    "dry_gate_async",
    "dry_run",
    "dry_run_async",
    "export",
    "fetch",
    "gate",
    "gate_async",
    "import_files",
    "items",
    "report",
    "run",
    "run_async",
    "sheet",
    "show",
]
