"""Running an ONNX model through the cache. Only `build` imports the compiler, and only a cache miss imports it."""
