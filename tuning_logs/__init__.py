"""Measured records that ship with the package."""
