"""Running an ONNX model through the cache. `describe` and `build` import the compiler, and only on a miss."""
