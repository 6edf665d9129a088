"""The machine: devices, memory, randomness, progress and files."""
