from mtbench_backends.wire.prices import PaymentMode as Way  # TEMPORARY
from mtbench_backends.wire.prices import choose_payment_mode as way_to_pay  # TEMPORARY
from mtbench_backends.wire.prices import has_half_price as has_half_price  # TEMPORARY
from mtbench_backends.wire.prices import takes_only_batches as takes_only_batches  # TEMPORARY

__all__ = ["Way", "has_half_price", "takes_only_batches", "way_to_pay"]  # TEMPORARY
