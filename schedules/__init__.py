"""How a computation runs. `cpu/` serves every CPU, sized by the target's facts."""
