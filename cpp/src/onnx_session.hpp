// A bundle's graph in ONNX Runtime, with a buffer for each tensor.
#pragma once

#include <onnxruntime_cxx_api.h>

#include "bundle.hpp"

namespace ctrt {

class OnnxSession {
 public:
  explicit OnnxSession(const Bundle& bundle);

  // Makes the graph use `memory` for a tensor: the caller's, or the session's own `data`.
  void bind(TensorIndex tensor, void* memory);
  void run();

  size_t bytes(TensorIndex tensor) const { return tensors_[tensor].bytes(); }

  // Null for an output that the graph lacks.
  template <typename Element>
  Element* data(TensorIndex tensor) {
    return tensor < buffers_.size() ? buffers_[tensor].GetTensorMutableData<Element>() : nullptr;
  }

 private:
  std::vector<Tensor> tensors_;
  Ort::Env environment_{ORT_LOGGING_LEVEL_ERROR, "colonformer"};
  Ort::RunOptions run_options_;
  Ort::Session session_;
  std::vector<const char*> names_;
  std::vector<Ort::Value> buffers_;
  std::vector<Ort::Value> bound_;
};

}  // namespace ctrt
