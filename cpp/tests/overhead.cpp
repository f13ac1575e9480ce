// Compares colonformer_segment with the bare runtime call, in time and in allocations.
// Usage: colonformer-overhead BUNDLE ROUNDS tensorrt|onnxruntime. It prints JSON.
#include <algorithm>
#include <chrono>
#include <colonformer/colonformer.hpp>
#include <cstdio>
#include <cstdlib>
#include <functional>

#include "allocations.hpp"
#include "bundle.hpp"
#if COLONFORMER_HAS_ONNXRUNTIME
#include "onnx_session.hpp"
#endif
#if COLONFORMER_HAS_TENSORRT
#include "gpu_memory.hpp"
#include "tensorrt_engine.hpp"
#endif

namespace {

using Bytes = std::vector<uint8_t>;
using Call = std::function<void()>;

#if COLONFORMER_HAS_ONNXRUNTIME
// Session::Run alone, on a frame that is already in its input tensor.
Call bare_onnxruntime(const ctrt::Bundle& bundle, const Bytes& pixels) {
  const auto session = std::make_shared<ctrt::OnnxSession>(bundle);
  std::copy(pixels.begin(), pixels.end(), session->data<uint8_t>(ctrt::kFrame));
  return [session] { session->run(); };
}
#endif

#if COLONFORMER_HAS_TENSORRT
// Upload, launch a CUDA graph, download the mask, wait.
Call bare_tensorrt(const ctrt::Bundle& bundle, const Bytes& pixels, Bytes& marks) {
  const Stream stream = new_stream();
  const auto engine = std::make_shared<ctrt::Engine>(bundle);
  std::vector<GpuBytes> buffers;
  for (const ctrt::Tensor& tensor : bundle.tensors) {
    engine->bind(tensor, buffers.emplace_back(gpu_bytes(tensor.bytes())).get());
  }
  const ctrt::Driver& cu = *ctrt::driver();
  engine->enqueue(stream.get());
  cuda(cu.cuStreamSynchronize(stream.get()));
  CUgraph graph{};
  CUgraphExec executable{};
  cuda(cu.cuStreamBeginCapture(stream.get(), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  engine->enqueue(stream.get());
  cuda(cu.cuStreamEndCapture(stream.get(), &graph));
  cuda(cu.cuGraphInstantiateWithFlags(&executable, graph, 0));
  cuda(cu.cuGraphDestroy(graph));
  const std::shared_ptr<CUgraphExec_st> launch(executable, cu.cuGraphExecDestroy);
  return [stream, engine, buffers, launch, &cu, &pixels, &marks] {
    const auto frame = address(buffers[ctrt::kFrame].get());
    const auto mask = address(buffers[ctrt::kMask].get());
    cuda(cu.cuMemcpyAsync(frame, address(pixels.data()), pixels.size(), stream.get()));
    cuda(cu.cuGraphLaunch(launch.get(), stream.get()));
    cuda(cu.cuMemcpyAsync(address(marks.data()), mask, marks.size(), stream.get()));
    cuda(cu.cuStreamSynchronize(stream.get()));
  };
}
#endif

struct Meter {
  void measure() {
    const size_t before = allocations;
    const auto start = std::chrono::steady_clock::now();
    call();
    const std::chrono::duration<double, std::milli> taken =
        std::chrono::steady_clock::now() - start;
    fewest_allocations = std::min(fewest_allocations, allocations - before);
    milliseconds.push_back(taken.count());
  }

  double median() {
    std::sort(milliseconds.begin(), milliseconds.end());
    return milliseconds.at(milliseconds.size() / 2);
  }

  Call call;
  std::vector<double> milliseconds{};
  size_t fewest_allocations = SIZE_MAX;
};

void compare(const char* folder, int rounds, bool on_gpu) {
  const size_t before = allocations;
  colonformer::Segmenter segmenter(
      folder, on_gpu ? COLONFORMER_BACKEND_TENSORRT : COLONFORMER_BACKEND_ONNXRUNTIME);
  const size_t opening = allocations - before;
  const colonformer::Contract& contract = segmenter.contract();
  const ctrt::Bundle bundle = ctrt::Bundle::open(folder);
  const std::string known = bundle.read(ctrt::kKnownFrame);
  const Bytes pixels(known.begin(), known.end());
  Bytes marks(bundle.tensors[ctrt::kMask].bytes());

  std::vector<colonformer::Frame> frames;
  std::vector<colonformer::Mask> masks;
  const size_t frame_size = pixels.size() / contract.batch;
  const size_t mask_size = marks.size() / contract.batch;
  for (size_t slot = 0; slot < contract.batch; ++slot) {
    const colonformer_plane plane{&pixels[slot * frame_size], frame_size, contract.row_bytes};
    frames.push_back({contract.width, contract.height, contract.pixel_format, plane, {}});
    masks.push_back({&marks[slot * mask_size], mask_size, static_cast<size_t>(contract.width)});
  }

  Meter bare{}, library{[&] {
    segmenter.segment(frames.data(), masks.data(), frames.size());
    segmenter.result();
  }};
#if COLONFORMER_HAS_ONNXRUNTIME
  if (!on_gpu) bare.call = bare_onnxruntime(bundle, pixels);
#endif
#if COLONFORMER_HAS_TENSORRT
  if (on_gpu) bare.call = bare_tensorrt(bundle, pixels, marks);
#endif
  // They take turns, so that a drifting clock speed favours neither.
  for (int round = 0; round < rounds; ++round) {
    bare.measure();
    library.measure();
  }
  std::printf(
      "{\"runtime\": \"%s\", \"bare_ms\": %.4f, \"library_ms\": %.4f, \"overhead_percent\": %.2f, "
      "\"bare_allocations\": %zu, \"library_allocations\": %zu, \"opening_allocations\": %zu}\n",
      contract.description, bare.median(), library.median(),
      100 * (library.median() / bare.median() - 1), bare.fewest_allocations,
      library.fewest_allocations, opening);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string backend = argc == 4 ? argv[3] : "";
  if ((backend != "tensorrt" && backend != "onnxruntime") || std::atoi(argv[2]) < 1) {
    throw std::runtime_error("Usage: colonformer-overhead BUNDLE ROUNDS tensorrt|onnxruntime");
  }
  compare(argv[1], std::atoi(argv[2]), backend == "tensorrt");
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
