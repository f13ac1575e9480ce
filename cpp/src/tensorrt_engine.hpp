// A bundle's engine. This is the only part that uses TensorRT's own API.
#pragma once

#include <NvInferRuntime.h>

#include <memory>

#include "engine_fit.hpp"

namespace ctrt {

// Fails if the library that was loaded does not fit the headers that were compiled in.
EngineLibrary loaded_library();

// Make, use and destroy it with the same CUDA context current.
class Engine {
 public:
  explicit Engine(const Bundle& bundle);

  void bind(const Tensor& tensor, void* address);
  void enqueue(cudaStream_t stream);

 private:
  void require(bool succeeded, const char* verb) const;
  void check_tensors(const Bundle& bundle) const;

  std::string cure_;
  std::unique_ptr<nvinfer1::IRuntime> runtime_;
  std::unique_ptr<nvinfer1::ICudaEngine> engine_;
  std::unique_ptr<nvinfer1::IExecutionContext> execution_;
};

}  // namespace ctrt
