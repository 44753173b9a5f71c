"""Load a Hugging Face sentence encoder into torch, and export it to ONNX."""
