"""Global tables: each region sends its own writes to every other, and the last writer wins."""
