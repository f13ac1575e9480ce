// A bundle's graph in ONNX Runtime, with a buffer for each tensor.
#pragma once

#include <onnxruntime_cxx_api.h>

#include "bundle.hpp"

namespace ctrt {

class OnnxSession {
 public:
  explicit OnnxSession(const Bundle& bundle);

  void run();

  template <typename Element>
  Element* data(TensorIndex tensor) {
    return values_[tensor].GetTensorMutableData<Element>();
  }

 private:
  std::array<Tensor, kTensorCount> tensors_;
  Ort::Env environment_{ORT_LOGGING_LEVEL_ERROR, "colonformer"};
  Ort::RunOptions run_options_;
  Ort::Session session_;
  std::vector<const char*> names_;
  std::vector<Ort::Value> values_;
};

}  // namespace ctrt
