"""Heads that are solved to their optimum, and the decorator that declares one."""
