"""Random graphs, compared with onnxruntime. docs/testing.md says how to run them."""
