"""A shim for tools that look for setup.py. The project is described in pyproject.toml."""

from setuptools import setup

setup()
