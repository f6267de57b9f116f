"""Commits, partitions and their logs, the catalog, and trimming."""
