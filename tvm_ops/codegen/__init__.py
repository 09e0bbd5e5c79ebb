"""From fused groups to kernels, a memory plan, an entry point and one library."""
