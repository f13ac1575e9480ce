// What both backends offer. The graph does all the arithmetic, so they only copy and launch.
#pragma once

#include <memory>

#include "bundle.hpp"

namespace ctrt {

// Checked rows of the caller's memory, and where they lie in the graph's packed tensor.
template <typename Byte>
struct Rows {
  Byte* data;
  size_t stride, row_bytes, count;
  size_t offset;
};

struct Job {
  std::vector<Rows<const uint8_t>> planes;
  std::vector<Rows<uint8_t>> masks;
};

// A batch's small outputs, in host memory.
struct Outputs {
  const float* logits;
  const float* score;
  const int32_t* area;
  const float* thumbnail = nullptr;  // 32 x 32 for each frame; a version 1 bundle has none
};

class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  virtual std::string description() const = 0;
  // Zeros, of the kind that `submit` reads soonest. The backend owns them.
  virtual uint8_t* new_host_buffer(size_t size) = 0;
  // For host memory, which must stay valid until `wait` returns.
  virtual void submit(const Job& job) = 0;
  // For GPU memory.
  virtual void enqueue(const Job& job, void* stream) = 0;
  // Call it before the next job, which overwrites the outputs.
  virtual Outputs wait() = 0;
};

// Each is defined only if its backend is built.
std::unique_ptr<Backend> open_onnxruntime(const Bundle& bundle);
std::unique_ptr<Backend> open_tensorrt(const Bundle& bundle);
bool gpu_present();

}  // namespace ctrt
