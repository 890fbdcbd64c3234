from mtbench_backends.store.index import IndexedRows as Shelf  # TEMPORARY

__all__ = ["Shelf"]  # TEMPORARY
