"""The C sources that are linked into every artifact."""
