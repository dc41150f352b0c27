"""Checks between keys, a module for each section."""
