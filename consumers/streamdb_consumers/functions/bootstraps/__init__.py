"""The programs that load a handler and speak the Runtime API for it. The server runs them, by path."""
