#include "onnx_session.hpp"

#include <cstdlib>
#include <cstring>

#include "messages.hpp"

namespace ctrt {
namespace {

// ONNX Runtime would report to Microsoft, from a thread that also hangs a forked child's exit.
// Only this variable stops all of that. It is set as the library loads, before threads may read it.
[[gnu::constructor]] void disable_telemetry() { setenv("ORT_DISABLE_TELEMETRY", "1", 0); }

void forward_log(void*, OrtLoggingLevel, const char*, const char*, const char*,
                 const char* message) {
  log(COLONFORMER_LOG_ERROR, message);
}

// The same as colonformer_trt/graph/session.py.
Ort::SessionOptions session_options() {
  Ort::SessionOptions options;
  options.SetLogSeverityLevel(ORT_LOGGING_LEVEL_ERROR);
  Ort::ThrowOnError(Ort::GetApi().SetUserLoggingFunction(options, forward_log, nullptr));
  // Fused INT8 kernels saturate on AVX2; without them, Q/DQ rounds as TensorRT does.
  options.AddConfigEntry("session.disable_quant_qdq", "1");
  // Between runs the cores are needed for decoding and drawing.
  options.AddConfigEntry("session.force_spinning_stop", "1");
  return options;
}

ONNXTensorElementDataType onnx_type(Dtype dtype) {
  if (dtype == Dtype::uint8) return ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8;
  if (dtype == Dtype::int32) return ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32;
  return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
}

Ort::Value view(const Tensor& tensor, void* memory) {
  return Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions().GetInfo(), memory,
                                  tensor.bytes(), tensor.shape.data(), tensor.shape.size(),
                                  onnx_type(tensor.dtype));
}

}  // namespace

OnnxSession::OnnxSession(const Bundle& bundle)
    : tensors_(bundle.tensors),
      session_(environment_, (bundle.folder / kGraph).c_str(), session_options()) {
  Ort::AllocatorWithDefaultOptions allocator;
  for (const Tensor& tensor : tensors_) {
    names_.push_back(tensor.name.c_str());
    buffers_.push_back(Ort::Value::CreateTensor(allocator, tensor.shape.data(), tensor.shape.size(),
                                                onnx_type(tensor.dtype)));
    void* memory = buffers_.back().GetTensorMutableRawData();
    std::memset(memory, 0, tensor.bytes());
    bound_.push_back(view(tensor, memory));
  }
}

void OnnxSession::bind(TensorIndex tensor, void* memory) {
  if (bound_[tensor].GetTensorRawData() != memory) bound_[tensor] = view(tensors_[tensor], memory);
}

void OnnxSession::run() {
  session_.Run(run_options_, &names_[kFrame], &bound_[kFrame], 1, &names_[kMask], &bound_[kMask],
               tensors_.size() - kMask);
}

}  // namespace ctrt
