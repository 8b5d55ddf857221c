"""Tests that `make stress` runs at full size, and `make test` at one that takes seconds."""

import os

SANITIZED = "SYNCLINE_TEST_PRELOAD" in os.environ  # AddressSanitizer keeps freed memory, and maps terabytes


def size(small: int, full: int) -> int:
    return full if "SYNCLINE_TEST_FULL_SIZE" in os.environ else small
