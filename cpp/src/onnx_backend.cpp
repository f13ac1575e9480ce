// A bundle's ONNX graph on the CPU.
#include <cstring>

#include "backend.hpp"
#include "messages.hpp"
#include "onnx_session.hpp"

namespace ctrt {
namespace {

std::string library_name() { return "ONNX Runtime " + Ort::GetVersionString(); }

void copy_rows(const uint8_t* from, size_t from_stride, uint8_t* to, size_t to_stride,
               size_t row_bytes, size_t rows) {
  for (size_t row = 0; row < rows; ++row) {
    std::memcpy(to + row * to_stride, from + row * from_stride, row_bytes);
  }
}

class OnnxBackend final : public Backend {
 public:
  explicit OnnxBackend(const Bundle& bundle) : session_(bundle) {}

  std::string description() const override { return library_name() + " on the CPU"; }

  uint8_t* new_host_buffer(size_t size) override { return buffers_.emplace_back(size).data(); }

  void submit(const Job& job) override {
    const bool frame_in_place = bind(kFrame, job.planes);
    const bool mask_in_place = bind(kMask, job.masks);
    if (!frame_in_place) {
      for (const auto& [data, stride, row_bytes, count, offset] : job.planes) {
        copy_rows(data, stride, session_.data<uint8_t>(kFrame) + offset, row_bytes, row_bytes,
                  count);
      }
    }
    session_.run();
    if (!mask_in_place) {
      for (const auto& [data, stride, row_bytes, count, offset] : job.masks) {
        copy_rows(session_.data<uint8_t>(kMask) + offset, row_bytes, data, stride, row_bytes,
                  count);
      }
    }
  }

  void enqueue(const Job&, void*) override {
    fail(COLONFORMER_ERROR_UNAVAILABLE, "GPU memory needs the TensorRT backend, and this model is ",
         description(), ". Use colonformer_segment with host memory.");
  }

  Outputs wait() override {
    return {session_.data<float>(kLogits), session_.data<float>(kScore),
            session_.data<int32_t>(kArea), session_.data<float>(kThumbnail)};
  }

 private:
  // Memory that is laid out as the whole tensor is used in place. An input is only read.
  template <typename Byte>
  bool bind(TensorIndex tensor, const std::vector<Rows<Byte>>& parts) {
    const bool whole = parts.size() == 1 && parts[0].stride == parts[0].row_bytes &&
                       parts[0].row_bytes * parts[0].count == session_.bytes(tensor);
    session_.bind(tensor,
                  whole ? const_cast<uint8_t*>(parts[0].data) : session_.data<uint8_t>(tensor));
    return whole;
  }

  OnnxSession session_;
  std::vector<std::vector<uint8_t>> buffers_;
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
