"""What belongs to the x86 instruction sets."""
