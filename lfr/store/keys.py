"""A spec says what an item depends on, and the item's key is the hash of its spec."""

import hashlib
import json
from typing import Any

from lfr.core.settings import Settings, path_of, stable_name
from lfr.store.sources import source_hash

#: Plain values, methods and other specs, by name.
Spec = dict[str, Any]
METHODS = ("backbone", "attack", "defense")
KEY_LENGTH = 20
KEY_GLOB = "[0-9a-f]" * KEY_LENGTH


class Key(str):
    """It knows its spec, for the item to store. A copy is plain text."""

    spec: Spec

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str(self),)


def described(method: Settings) -> Spec:
    name = stable_name(path_of(type(method)))
    spec = {"method": name, "revision": method.version, "settings": method.identity()}
    if code := source_hash(type(method)):
        spec["code"] = code
    return spec


def as_json(spec: Spec) -> str:
    return json.dumps(spec, sort_keys=True, default=described)


def key_of(spec: Spec) -> Key:
    key = Key(hashlib.sha256(as_json(spec).encode()).hexdigest()[:KEY_LENGTH])
    key.spec = spec
    return key
