"""The vocabulary that operators, schedules and passes share: dimensions, element types and expressions."""
