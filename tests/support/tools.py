"""Tests that need more than Python skip where it is missing, except in CI."""

import os
import subprocess

import pytest


def require(*probe):
    try:
        works = subprocess.run(probe, capture_output=True).returncode == 0
    except FileNotFoundError:
        works = False
    if not works:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs `{' '.join(probe)}` to work")
