"""Joins a caller's model and graph to problems, victims and defenses, for `lfr.api`.

- An audit starts at `auditing.py`. It takes a `graph`, what is `scored` on it, and a `victim`.
- A defense starts at `defending.py`. `packing` makes the `deployed` model, which can be `saved`.
"""
