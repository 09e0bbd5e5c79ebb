"""Schedules for every CPU. Tiles follow from the vector width and the register count."""
