from tests.batching.batch_lab import ITEMS as ITEMS  # TEMPORARY
from tests.batching.batch_lab import PROVIDERS as PROVIDERS  # TEMPORARY
from tests.batching.batch_lab import batch_lab_at as desk_at  # TEMPORARY
from tests.batching.batch_lab import creates as creates  # TEMPORARY
from tests.batching.batch_lab import dropped as dropped  # TEMPORARY
from tests.batching.batch_lab import scores as scores  # TEMPORARY

__all__ = ["desk_at"]  # TEMPORARY
