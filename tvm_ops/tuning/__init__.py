"""Search, measurement and logs."""
