"""`checks` runs in the tests' process. Every other module here runs inside a host."""

import pytest

pytest.register_assert_rewrite("hosts.checks")
