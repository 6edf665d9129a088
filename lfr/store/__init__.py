"""Everything costly, kept under the hash of a spec of exactly what it depends on."""

from lfr.store.files import FORMAT, RECOMPUTABLE, RESULTS, Store, require_store
from lfr.store.keys import key_of
from lfr.store.result import Result

__all__ = ["FORMAT", "RECOMPUTABLE", "RESULTS", "Result", "Store", "key_of", "require_store"]
