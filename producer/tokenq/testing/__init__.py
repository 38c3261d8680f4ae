"""Test an app with no model. As a pytest plugin: `pytest -p tokenq.testing`."""

from tokenq.testing.script import Script
from tokenq.testing.stack import FakeStack

__all__ = ["FakeStack", "Script"]

pytest_plugins = ["tokenq.testing.plugin"]
