"""Functions: their code and settings, and the warm processes that run them."""
