"""TensorRT libraries, the CUDA device and the engine builder."""
