"""External stereo and flow models in ONNX files."""
