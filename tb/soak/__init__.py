"""Random ONNX networks through the compiler, the golden model, `model` and `sim`. A seed fixes each case."""
