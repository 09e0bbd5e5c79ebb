"""The forms in which `tvm-ops profile` shows a report."""
