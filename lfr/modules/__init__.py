"""Runs any PyG module, with its code unchanged: its call, its outputs, and its edge gradient."""
