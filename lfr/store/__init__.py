"""Everything costly, kept under the hash of a spec of exactly what it depends on."""

from lfr.store.files import FORMAT, RECOMPUTABLE, RESULTS, Store
from lfr.store.keys import Row, key_of

__all__ = ["FORMAT", "RECOMPUTABLE", "RESULTS", "Row", "Store", "key_of"]
