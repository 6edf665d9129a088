"""A PyG module and the `Data` that it reads, with nothing of problems, attacks or defenses.

Start at `runner.py`. It runs a module on an edge list (`attributes`, `matrices`, `inputs`), by its
call (`calling`, `outputs`), and with a gradient in the edges (`relaxing`, `messages`, `scatters`).
"""
