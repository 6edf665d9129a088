"""All that is particular to the paper. `layouts.yaml` has its tables, figures and claims."""

import functools
from pathlib import Path
from typing import Any

import yaml

Spec = dict[str, Any]


@functools.cache
def layouts() -> Spec:
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # far faster, where it is built
    return dict(yaml.load(Path(__file__).with_name("layouts.yaml").read_bytes(), loader))
