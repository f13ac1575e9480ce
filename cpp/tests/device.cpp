// GPU memory on a caller's stream.
#include <future>

#include "gpu_memory.hpp"
#include "sample.hpp"

namespace {

struct GpuImage {
  explicit GpuImage(Image image) : host(std::move(image)), memory(gpu_bytes(size())) {
    queue_copy(memory.get(), host.bytes.data(), size(), nullptr);
    cuda(CU(cuStreamSynchronize)(nullptr));
  }

  // It waits for `stream` alone, as the next step of a caller's pipeline would.
  const Image& download(CUstream stream) {
    queue_copy(host.bytes.data(), memory.get(), size(), stream);
    cuda(CU(cuStreamSynchronize)(stream));
    return host;
  }

  size_t size() const { return host.bytes.size(); }
  colonformer_plane plane() const { return {memory.get(), size(), host.stride}; }
  colonformer::Mask mask() { return {memory.get(), size(), host.stride}; }

  Image host;
  GpuBytes memory;
};

// Holds a stream up until it is opened. The limit turns a deadlock into a failed check.
class Gate {
 public:
  explicit Gate(CUstream stream) : stream_(stream) {
    const auto wait = [](void* opened) {
      static_cast<std::future<void>*>(opened)->wait_for(std::chrono::seconds(5));
    };
    cuda(CU(cuLaunchHostFunc)(stream, wait, &opened_));
  }

  ~Gate() {
    open_.set_value();
    CU(cuStreamSynchronize)(stream_);
  }

 private:
  CUstream stream_;
  std::promise<void> open_;
  std::future<void> opened_ = open_.get_future();
};

}  // namespace

TEST_SUITE("device") {
  TEST_CASE_FIXTURE(Sample, "any stride and stream gives Python's mask") {
    const Stream first = new_stream(), second = new_stream();
    const CUstream streams[kFrames] = {first.get(), nullptr, second.get()};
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
      queue_copy(source.memory.get(), next.memory.get(), next.size(), stream.get());
      model.enqueue(frame(source.plane()), marks.mask(), stream.get());
      CHECK(CU(cuStreamQuery)(stream.get()) == CUDA_ERROR_NOT_READY);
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
    CHECK(CU(cuStreamQuery)(stream.get()) == CUDA_SUCCESS);
    check_mask(marks.download(stream.get()), 2);
  }

  TEST_CASE_FIXTURE(Sample, "a frame buffer is page-locked") {
    unsigned type = 0;
    const CUdeviceptr buffer = address(model.new_frame_buffer());
    cuda(CU(cuPointerGetAttribute)(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, buffer));
    CHECK(type == CU_MEMORYTYPE_HOST);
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
    const GpuBytes zeros = gpu_bytes(source.size());
    const colonformer::Frame good = frame(source.plane());
    model.enqueue(frame({zeros.get(), source.size(), contract.row_bytes}), marks.mask(), nullptr);
    check_failure(colonformer_enqueue(model.get(), &good, nullptr, 1, nullptr),
                  COLONFORMER_ERROR_NOT_FINITE, "in the previous call");
    model.enqueue(good, marks.mask(), nullptr);
    check_result(0, 0);
  }
}

// These read the stand-in driver's counters: see tests/stand_in.
TEST_SUITE("stand_in") {
  int64_t count(const char* name) {
    return cuda_function<int64_t (*)(const char*)>("stand_in_count")(name);
  }

  TEST_CASE_FIXTURE(Sample, "only the crop goes up, and the mask comes down only if it is wanted") {
    const Image source = pixels(0, 64);
    const int64_t uploaded = count("uploaded"), downloaded = count("downloaded");
    model.segment(frame(source.plane()));
    CHECK(count("uploaded") - uploaded == std::stoll(setting("COLONFORMER_CROP_BYTES")));
    const size_t floats = contract.batch * (logits_count + 32 * 32);  // and the thumbnail
    CHECK(count("downloaded") - downloaded <= 4 * floats + 768);
    check_result(0, 0);
  }

  TEST_CASE("closing frees everything") {
    const int64_t before = count("objects");
    {
      Sample sample;
      sample.model.new_frame_buffer();
      CHECK(count("objects") > before);
    }
    CHECK(count("objects") == before);
  }

  TEST_CASE("TensorRT-RTX compiles its kernels once") {
    const Sample first;
    const int64_t before = count("compilations");
    const Sample second;
    const bool is_rtx = std::string(second.contract.description).find("RTX") != std::string::npos;
    CHECK(count("compilations") - before == (is_rtx ? 0 : 1));
  }
}
