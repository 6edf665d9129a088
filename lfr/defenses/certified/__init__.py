"""Defenses whose worst case is proved."""
