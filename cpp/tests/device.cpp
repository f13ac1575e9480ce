// GPU memory on a caller's stream.
#include <future>

#include "gpu_memory.hpp"
#include "sample.hpp"

namespace {

struct GpuImage {
  explicit GpuImage(Image image) : host(std::move(image)), memory(gpu_bytes(size())) {
    cuda(cudaMemcpy(memory.get(), host.bytes.data(), size(), cudaMemcpyHostToDevice));
    cuda(cudaDeviceSynchronize());
  }

  // It waits for `stream` alone, as the next step of a caller's pipeline would.
  const Image& download(cudaStream_t stream) {
    cuda(cudaMemcpyAsync(host.bytes.data(), memory.get(), size(), cudaMemcpyDeviceToHost, stream));
    cuda(cudaStreamSynchronize(stream));
    return host;
  }

  size_t size() const { return host.bytes.size(); }
  colonformer_plane plane() const { return {memory.get(), size(), host.stride}; }
  colonformer::Mask mask() { return {memory.get(), size(), host.stride}; }

  Image host;
  CudaBytes memory;
};

// Holds a stream up until it is opened. The limit turns a deadlock into a failed check.
class Gate {
 public:
  explicit Gate(cudaStream_t stream) : stream_(stream) {
    const auto wait = [](void* opened) {
      static_cast<std::future<void>*>(opened)->wait_for(std::chrono::seconds(5));
    };
    cuda(cudaLaunchHostFunc(stream, wait, &opened_));
  }

  ~Gate() {
    open_.set_value();
    cudaStreamSynchronize(stream_);
  }

 private:
  cudaStream_t stream_;
  std::promise<void> open_;
  std::future<void> opened_ = open_.get_future();
};

}  // namespace

TEST_SUITE("device") {
  TEST_CASE_FIXTURE(Sample, "any stride and stream gives Python's mask") {
    const Stream first = new_stream(), second = new_stream();
    const cudaStream_t streams[kFrames] = {first.get(), nullptr, second.get()};
    for (const size_t frame_padding : {0u, 1u, 64u}) {
      for (size_t index = 0; index < kFrames; ++index) {
        CAPTURE(frame_padding);
        CAPTURE(index);
        GpuImage source(pixels(index, frame_padding)), marks(blank_mask(index * 7));
        model.enqueue(frame(source.plane()), marks.mask(), streams[index]);
        check_mask(marks.download(streams[index]), index);
        check_result(0, index);
      }
    }
  }

  TEST_CASE_FIXTURE(Sample, "enqueue returns at once, and runs after the stream's earlier work") {
    const Stream stream = new_stream();
    GpuImage source(pixels(0)), next(pixels(1)), marks(blank_mask());
    {
      const Gate gate(stream.get());
      cuda(cudaMemcpyAsync(source.memory.get(), next.memory.get(), next.size(),
                           cudaMemcpyDeviceToDevice, stream.get()));
      model.enqueue(frame(source.plane()), marks.mask(), stream.get());
      CHECK(cudaStreamQuery(stream.get()) == cudaErrorNotReady);
    }
    check_mask(marks.download(stream.get()), 1);
    check_result(0, 1);
  }

  TEST_CASE_FIXTURE(Sample, "calls on two streams do not disturb each other") {
    const Stream first = new_stream(), second = new_stream();
    GpuImage sources[] = {GpuImage(pixels(0)), GpuImage(pixels(1))};
    GpuImage marks[] = {GpuImage(blank_mask()), GpuImage(blank_mask())};
    model.enqueue(frame(sources[0].plane()), marks[0].mask(), first.get());
    model.enqueue(frame(sources[1].plane()), marks[1].mask(), second.get());
    check_result(0, 1);
    check_mask(marks[0].download(first.get()), 0);
    check_mask(marks[1].download(second.get()), 1);
  }

  TEST_CASE_FIXTURE(Sample, "closing waits for queued work") {
    const Stream stream = new_stream();
    GpuImage source(pixels(2)), marks(blank_mask());
    model.enqueue(frame(source.plane()), marks.mask(), stream.get());
    { const colonformer::Segmenter closed = std::move(model); }
    CHECK(cudaStreamQuery(stream.get()) == cudaSuccess);
    check_mask(marks.download(stream.get()), 2);
  }

  TEST_CASE_FIXTURE(Sample, "page-locked frames are host frames") {
    const Image source = pixels(1, 32);
    const CudaBytes pinned = pinned_bytes(source.bytes.size());
    std::copy(source.bytes.begin(), source.bytes.end(), pinned.get());
    Image marks = blank_mask();
    model.segment(frame({pinned.get(), source.bytes.size(), source.stride}), marks.mask());
    check_mask(marks, 1);
  }

  TEST_CASE_FIXTURE(Sample, "memory on the wrong side is refused") {
    GpuImage source(pixels(0)), marks(blank_mask());
    const colonformer::Frame on_gpu = frame(source.plane()), on_host = frame(source.host.plane());
    const colonformer::Mask to_gpu = marks.mask(), to_host = marks.host.mask();
    check_refused(colonformer_segment(model.get(), &on_gpu, &to_host, 1), "A frame is in GPU");
    check_refused(colonformer_segment(model.get(), &on_host, &to_gpu, 1), "A mask is in GPU");
    check_refused(colonformer_enqueue(model.get(), &on_host, &to_gpu, 1, nullptr),
                  "A frame is not in the memory");
    check_refused(colonformer_enqueue(model.get(), &on_gpu, &to_host, 1, nullptr),
                  "A mask is not in the memory");
  }
}

// On the same sample as "api".
TEST_SUITE("device_api") {
  TEST_CASE_FIXTURE(Sample, "a bad frame whose result was never read fails the next call") {
    GpuImage source(pixels(0)), marks(blank_mask());
    const CudaBytes zeros = gpu_bytes(source.size());
    const colonformer::Frame good = frame(source.plane());
    model.enqueue(frame({zeros.get(), source.size(), contract.row_bytes}), marks.mask(), nullptr);
    check_failure(colonformer_enqueue(model.get(), &good, nullptr, 1, nullptr),
                  COLONFORMER_ERROR_NOT_FINITE, "in the previous call");
    model.enqueue(good, marks.mask(), nullptr);
    check_result(0, 0);
  }
}
