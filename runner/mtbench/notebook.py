"""Lets a result draw itself when it is a notebook cell's value."""


class DrawnInNotebooks:
    __slots__ = ()

    def _repr_html_(self) -> str:
        from mtbench.reports.outcomes import as_html  # The one import that points up.

        return as_html(self)
