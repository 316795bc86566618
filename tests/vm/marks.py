"""Marks for tests that cannot run everywhere."""

import pytest
from cli_support import IS_NESTED

needs_interpreter_image = pytest.mark.skipif(IS_NESTED, reason="the outer VM has only the base image")
