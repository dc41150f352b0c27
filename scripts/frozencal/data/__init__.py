"""Datasets: readers, splits and checks, all ending in a manifest."""
