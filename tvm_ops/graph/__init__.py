"""The graph IR, which is onnx-ir with what is known of each value attached, and its passes."""
