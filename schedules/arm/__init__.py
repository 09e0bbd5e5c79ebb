"""What belongs to NEON."""
