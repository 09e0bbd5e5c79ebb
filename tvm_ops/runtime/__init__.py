"""Loading and calling an artifact. Needs NumPy alone, and imports nothing from the compiler."""
