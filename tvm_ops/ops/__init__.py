"""What each operator computes: tensor expressions, a file per family, with no target in sight."""
