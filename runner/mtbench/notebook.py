"""Lets a result draw itself when it is a notebook cell's value."""

from msgspec import Struct


class DrawnInNotebooks(Struct, frozen=True):
    def _repr_html_(self) -> str:
        from mtbench.reports.outcomes import as_html  # The one import that points up.

        return as_html(self)
