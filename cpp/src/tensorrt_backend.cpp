// A bundle's engine, captured in a CUDA graph if it can be, and the copies around it.
#include <algorithm>
#include <cstring>

#include "backend.hpp"
#include "cuda_driver.hpp"
#include "messages.hpp"
#include "tensorrt_engine.hpp"

namespace ctrt {
namespace {

constexpr size_t kAlignment = 256;  // of every address that TensorRT is given

enum class Memory { host, gpu };

// The first row of a copy's source or target.
struct Place {
  CUdeviceptr address;
  size_t stride;
  Memory memory;

  Place moved(size_t bytes, size_t rows) const {
    return {address + rows * stride + bytes, stride, memory};
  }
  Place every(size_t rows) const { return {address, rows * stride, memory}; }
  void* pointer() const { return reinterpret_cast<void*>(address); }
  CUmemorytype type() const {
    return memory == Memory::host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_UNIFIED;
  }
};

class TensorRTBackend final : public Backend {
 public:
  TensorRTBackend(const Bundle& bundle, std::string description)
      : description_(std::move(description)),
        windows_(bundle.windows()),
        frame_rows_(bundle.contract.rows) {
    const CudaContext::Entered entered(context_);
    cu_.check(cu_.cuCtxGetDevice(&device_));
    cu_.check(cu_.cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING));
    context_.own(stream_, cu_.cuStreamDestroy);
    cu_.check(cu_.cuEventCreate(&done_, CU_EVENT_DISABLE_TIMING));
    context_.own(done_, cu_.cuEventDestroy);
    allocate(bundle);
    engine_ = new Engine(bundle);
    context_.own(engine_, std::default_delete<Engine>());
    for (size_t tensor = 0; tensor < bundle.tensors.size(); ++tensor) {
      engine_->bind(bundle.tensors[tensor], reinterpret_cast<void*>(buffer_ + offsets_[tensor]));
    }
    // The first launch sets things up in ways that cannot be captured.
    engine_->enqueue(stream_);
    cu_.check(cu_.cuStreamSynchronize(stream_));
    engine_->keep_kernels();
    capture();
    if (!graph_) description_ += ", without a CUDA graph";
    context_.own(done_, cu_.cuEventSynchronize);  // closing waits for the last job first
  }

  std::string description() const override { return description_; }

  uint8_t* new_host_buffer(size_t size) override {
    const CudaContext::Entered entered(context_);
    void* memory = nullptr;
    cu_.check(cu_.cuMemAllocHost(&memory, size));
    context_.own(memory, cu_.cuMemFreeHost);
    context_.own(done_, cu_.cuEventSynchronize);  // a job may be reading it
    return static_cast<uint8_t*>(std::memset(memory, 0, size));
  }

  void submit(const Job& job) override { queue(job, Memory::host, stream_); }

  void enqueue(const Job& job, void* stream) override {
    queue(job, Memory::gpu, static_cast<CUstream>(stream));
  }

  Outputs wait() override {
    if (running_) {
      const CudaContext::Entered entered(context_);
      cu_.check(cu_.cuEventSynchronize(done_));
      running_ = false;
    }
    return {on_host<float>(kLogits), on_host<float>(kScore), on_host<int32_t>(kArea),
            on_host<float>(kThumbnail)};
  }

 private:
  // All tensors share one buffer. The small outputs come last, so that one copy fetches them.
  void allocate(const Bundle& bundle) {
    for (const Tensor& tensor : bundle.tensors) {
      const size_t blocks = (tensor.bytes() + kAlignment - 1) / kAlignment;
      offsets_.push_back(offsets_.back() + blocks * kAlignment);
    }
    cu_.check(cu_.cuMemAlloc(&buffer_, offsets_.back()));
    context_.own(buffer_, cu_.cuMemFree);
    cu_.check(cu_.cuMemsetD8Async(buffer_, 0, offsets_.back(), stream_));
    cu_.check(cu_.cuMemAllocHost(&pinned_, small_bytes()));
    context_.own(pinned_, cu_.cuMemFreeHost);
  }

  size_t small_bytes() const { return offsets_.back() - offsets_[kLogits]; }

  // Null for an output that the graph lacks.
  template <typename Element>
  const Element* on_host(TensorIndex tensor) const {
    if (tensor + 1 >= offsets_.size()) return nullptr;
    const size_t offset = offsets_[tensor] - offsets_[kLogits];
    return static_cast<const Element*>(pinned_) + offset / sizeof(Element);
  }

  // Leaves `graph_` null if the engine does something that cannot be captured.
  void capture() {
    CUgraph graph{};
    cu_.check(cu_.cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    const bool launched = engine_->capture(stream_);
    if (cu_.cuStreamEndCapture(stream_, &graph) != CUDA_SUCCESS) return;
    context_.own(graph, cu_.cuGraphDestroy);
    if (!launched) return;
    cu_.check(cu_.cuGraphInstantiateWithFlags(&graph_, graph, 0));
    context_.own(graph_, cu_.cuGraphExecDestroy);
  }

  void queue(const Job& job, Memory memory, CUstream stream) {
    const CudaContext::Entered entered(context_);
    for (const auto& rows : job.planes) check_pointer(rows.data, memory, "A frame");
    for (const auto& rows : job.masks) check_pointer(rows.data, memory, "A mask");
    try {
      for (const auto& rows : job.planes) upload(rows, memory, stream);
      if (graph_) {
        cu_.check(cu_.cuGraphLaunch(graph_, stream));
      } else {
        engine_->enqueue(stream);
      }
      cu_.check(cu_.cuMemcpyDtoHAsync(pinned_, buffer_ + offsets_[kLogits], small_bytes(), stream));
      for (const auto& rows : job.masks) {
        copy(packed(rows, kMask), callers(rows, memory), rows.row_bytes, rows.count, stream);
      }
      cu_.check(cu_.cuEventRecord(done_, stream));
    } catch (...) {
      cu_.cuStreamSynchronize(stream);  // after a failure the caller may free its memory
      throw;
    }
    running_ = true;
  }

  // Only what the graph reads of a plane. The rest of the input stays as it was allocated.
  void upload(const Rows<const uint8_t>& plane, Memory memory, CUstream stream) const {
    const size_t first = plane.offset / plane.row_bytes % frame_rows_;
    for (const Window& window : windows_) {
      if (window.top < first || window.top >= first + plane.count) continue;  // the other plane's
      const Place from = callers(plane, memory).moved(0, window.top - first);
      const Place to = packed(plane, kFrame).moved(0, window.top - first);
      if (memory == Memory::gpu) {
        // Within a GPU a plain copy of whole rows is cheap, and a pitched one may be refused.
        copy(from, to, plane.row_bytes, (window.height - 1) * window.step + 1, stream);
      } else {
        copy(from.moved(window.left, 0).every(window.step),
             to.moved(window.left, 0).every(window.step), window.width, window.height, stream);
      }
    }
  }

  void check_pointer(const void* pointer, Memory memory, const char* what) const {
    unsigned type = 0;  // stays 0 for memory that CUDA does not know
    int device = -1;
    CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    void* values[] = {&type, &device};
    const auto address = reinterpret_cast<CUdeviceptr>(pointer);
    cu_.check(cu_.cuPointerGetAttributes(2, attributes, values, address));
    if (memory == Memory::host && type == CU_MEMORYTYPE_DEVICE) {
      fail(COLONFORMER_ERROR_ARGUMENT, what, " is in GPU memory. Use colonformer_enqueue.");
    }
    if (memory == Memory::gpu && (type == 0 || device != device_)) {
      fail(COLONFORMER_ERROR_ARGUMENT, what, " is not in the memory of this model's GPU: it runs ",
           description_, ". For host memory, use colonformer_segment.");
    }
  }

  template <typename Byte>
  static Place callers(const Rows<Byte>& rows, Memory memory) {
    return {reinterpret_cast<CUdeviceptr>(rows.data), rows.stride, memory};
  }

  template <typename Byte>
  Place packed(const Rows<Byte>& rows, TensorIndex tensor) const {
    return {buffer_ + offsets_[tensor] + rows.offset, rows.row_bytes, Memory::gpu};
  }

  // Host memory is not staged here. The driver does that for pageable memory, and reaches
  // page-locked memory directly.
  void copy(const Place& from, const Place& to, size_t row_bytes, size_t rows,
            CUstream stream) const {
    if (from.stride == row_bytes && to.stride == row_bytes) {
      cu_.check(cu_.cuMemcpyAsync(to.address, from.address, rows * row_bytes, stream));
      return;
    }
    CUDA_MEMCPY2D strided{};
    strided.srcMemoryType = from.type();
    strided.srcHost = from.pointer();
    strided.srcDevice = from.address;
    strided.srcPitch = from.stride;
    strided.dstMemoryType = to.type();
    strided.dstHost = to.pointer();
    strided.dstDevice = to.address;
    strided.dstPitch = to.stride;
    strided.WidthInBytes = row_bytes;
    strided.Height = rows;
    cu_.check(cu_.cuMemcpy2DAsync(&strided, stream));
  }

  const Driver& cu_ = *driver();
  std::string description_;
  std::vector<Window> windows_;
  size_t frame_rows_;
  CudaContext context_;
  Engine* engine_ = nullptr;
  CUdevice device_{};
  CUstream stream_{};
  CUevent done_{};
  CUgraphExec graph_{};
  CUdeviceptr buffer_{};
  void* pinned_ = nullptr;
  std::vector<size_t> offsets_{0};  // of each tensor, and of the end
  bool running_ = false;
};

}  // namespace

std::unique_ptr<Backend> open_tensorrt(const Bundle& bundle) {
  const EngineLibrary library = loaded_library();
  const std::optional<Gpu> gpu = current_gpu();
  check_engine_fits(bundle, gpu, library);
  return std::make_unique<TensorRTBackend>(bundle, library.str() + " on " + gpu->str());
}

}  // namespace ctrt
