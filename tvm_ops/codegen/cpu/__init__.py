"""Lowering a scheduled nest to a CPU kernel."""
