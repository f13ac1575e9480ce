// A bundle's ONNX graph on the CPU.
#include <cstring>

#include "backend.hpp"
#include "messages.hpp"
#include "onnx_session.hpp"

namespace ctrt {
namespace {

std::string library_name() { return "ONNX Runtime " + Ort::GetVersionString(); }

class OnnxBackend final : public Backend {
 public:
  explicit OnnxBackend(const Bundle& bundle) : session_(bundle) {}

  std::string description() const override { return library_name() + " on the CPU"; }

  void submit(const Job& job) override {
    for (const auto& [data, stride, row_bytes, count, offset] : job.planes) {
      uint8_t* packed = session_.data<uint8_t>(kFrame) + offset;
      for (size_t row = 0; row < count; ++row) {
        std::memcpy(packed + row * row_bytes, data + row * stride, row_bytes);
      }
    }
    session_.run();
    for (const auto& [data, stride, row_bytes, count, offset] : job.masks) {
      const uint8_t* packed = session_.data<uint8_t>(kMask) + offset;
      for (size_t row = 0; row < count; ++row) {
        std::memcpy(data + row * stride, packed + row * row_bytes, row_bytes);
      }
    }
  }

  void enqueue(const Job&, void*) override {
    fail(COLONFORMER_ERROR_UNAVAILABLE, "GPU memory needs the TensorRT backend, and this model is ",
         description(), ". Use colonformer_segment with host memory.");
  }

  Outputs wait() override {
    return {session_.data<float>(kLogits), session_.data<float>(kScore),
            session_.data<int32_t>(kArea)};
  }

 private:
  OnnxSession session_;
};

}  // namespace

std::unique_ptr<Backend> open_onnxruntime(const Bundle& bundle) {
  try {
    return std::make_unique<OnnxBackend>(bundle);
  } catch (const Ort::Exception& error) {
    fail(COLONFORMER_ERROR_RUNTIME, library_name(), " could not load the graph: ", error.what(),
         "\nTry another ONNX Runtime version, or export again with ctrt-export.");
  }
}

}  // namespace ctrt
