// CUDA's runtime API, as a caller would use it.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <memory>
#include <stdexcept>

inline void cuda(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorName(status));
}

using CudaBytes = std::unique_ptr<uint8_t, cudaError_t (*)(void*)>;
using Stream = std::unique_ptr<CUstream_st, cudaError_t (*)(cudaStream_t)>;

// Zeros, on the GPU.
inline CudaBytes gpu_bytes(size_t size) {
  void* memory = nullptr;
  cuda(cudaMalloc(&memory, size));
  cuda(cudaMemset(memory, 0, size));
  cuda(cudaDeviceSynchronize());
  return {static_cast<uint8_t*>(memory), cudaFree};
}

inline CudaBytes pinned_bytes(size_t size) {
  void* memory = nullptr;
  cuda(cudaMallocHost(&memory, size));
  return {static_cast<uint8_t*>(memory), cudaFreeHost};
}

inline Stream new_stream() {
  cudaStream_t stream{};
  cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return {stream, cudaStreamDestroy};
}
