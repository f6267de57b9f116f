"""Triggers: a table's changes, delivered to a function by Lambda's rules."""
