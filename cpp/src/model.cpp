#include "model.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "job.hpp"
#include "messages.hpp"

namespace ctrt {
namespace {

constexpr bool kHasTensorRT = COLONFORMER_HAS_TENSORRT;
constexpr bool kHasOnnxRuntime = COLONFORMER_HAS_ONNXRUNTIME;
constexpr const char* kCalibrate =
    "For an FP16 model, export again with --calib on frames like this one.";

colonformer_backend choose_backend(const Bundle& bundle, colonformer_backend wanted) {
  if (wanted != COLONFORMER_BACKEND_AUTO) return wanted;
  if constexpr (kHasTensorRT) {
    if (!kHasOnnxRuntime || (bundle.engine && gpu_present())) return COLONFORMER_BACKEND_TENSORRT;
  }
  if (bundle.engine) {
    const char* cause = kHasTensorRT ? "there is no CUDA device" : "TensorRT is not built in";
    log(COLONFORMER_LOG_WARNING,
        text("The bundle has an engine, but ", cause, ": it runs on the CPU.").c_str());
  }
  return COLONFORMER_BACKEND_ONNXRUNTIME;
}

std::unique_ptr<Backend> open_backend(const Bundle& bundle, colonformer_backend backend) {
  if (backend == COLONFORMER_BACKEND_TENSORRT) {
    if constexpr (kHasTensorRT) return open_tensorrt(bundle);
    fail(COLONFORMER_ERROR_UNAVAILABLE,
         "This library is built without TensorRT. Build it again with -DTensorRT_ROOT=FOLDER.");
  }
  if (backend == COLONFORMER_BACKEND_ONNXRUNTIME) {
    if constexpr (kHasOnnxRuntime) return open_onnxruntime(bundle);
    fail(COLONFORMER_ERROR_UNAVAILABLE,
         "This library is built without ONNX Runtime. Build it again with "
         "-DONNXRuntime_ROOT=FOLDER.");
  }
  fail(COLONFORMER_ERROR_ARGUMENT, "There is no backend ", backend,
       ". Use one of COLONFORMER_BACKEND_*.");
}

std::string read_known(const Bundle& bundle, const char* name, TensorIndex tensor) {
  std::string bytes = bundle.read(name);
  if (bytes.size() != bundle.tensors[tensor].bytes()) {
    fail(COLONFORMER_ERROR_BUNDLE, (bundle.folder / name).string(),
         " does not have the size that the manifest implies. ", kExportAgain);
  }
  return bytes;
}

// NaN if any difference is.
float largest_error(const float* logits, const std::string& known) {
  std::vector<float> expected(known.size() / sizeof(float));
  std::memcpy(expected.data(), known.data(), known.size());
  float largest = 0;
  for (size_t at = 0; at < expected.size(); ++at) {
    const float error = std::abs(logits[at] - expected[at]);
    if (std::isnan(error)) return error;
    largest = std::max(largest, error);
  }
  return largest;
}

}  // namespace

bool has_backend(colonformer_backend backend) {
  return (backend == COLONFORMER_BACKEND_TENSORRT && kHasTensorRT) ||
         (backend == COLONFORMER_BACKEND_ONNXRUNTIME && kHasOnnxRuntime);
}

Model::Model(const Bundle& bundle, colonformer_backend wanted)
    : contract_(bundle.contract), job_(empty_job(contract_)), unread_(contract_.batch) {
  contract_.backend = choose_backend(bundle, wanted);
  backend_ = open_backend(bundle, contract_.backend);
  description_ = backend_->description();
  contract_.description = description_.c_str();
  run_known_answer_test(bundle);
  log(COLONFORMER_LOG_INFO, text(description_, " passed the known-answer test.").c_str());
}

// Every batch slot has a frame of its own. Logits are compared because a dead engine and a
// healthy one may both give an empty mask.
void Model::run_known_answer_test(const Bundle& bundle) {
  const std::string frames = read_known(bundle, kKnownFrame, kFrame);
  const std::string expected = read_known(bundle, kKnownLogits, kLogits);
  const auto* bytes = reinterpret_cast<const uint8_t*>(frames.data());
  const size_t row_bytes = contract_.row_bytes;
  backend_->submit({{{bytes, row_bytes, row_bytes, contract_.batch * contract_.rows, 0}}, {}});
  const double error = largest_error(backend_->wait().logits, expected);
  if (error <= bundle.known_answer_tolerance) return;
  const std::string cure =
      contract_.backend == COLONFORMER_BACKEND_TENSORRT
          ? "Do not use this engine. Build it again, or with another TensorRT: " +
                bundle.build_command()
          : "Try another ONNX Runtime version, or export again with ctrt-export.";
  fail(COLONFORMER_ERROR_KNOWN_ANSWER, description_,
       " fails the known-answer test: logits are off by ", error, ", and the limit is ",
       bundle.known_answer_tolerance, ".\n", cure);
}

void Model::segment(const colonformer_frame* frames, const colonformer_mask* masks, size_t count) {
  finish_previous();
  fill_job(job_, contract_, frames, masks, count);
  backend_->submit(job_);
  count_ = count;
  for (size_t index = 0; index < count; ++index) finite_outputs(index);
}

void Model::enqueue(const colonformer_frame* frames, const colonformer_mask* masks, size_t count,
                    void* stream) {
  finish_previous();
  fill_job(job_, contract_, frames, masks, count);
  backend_->enqueue(job_, stream);
  count_ = count;
  std::fill_n(unread_.begin(), count, true);
}

colonformer_result Model::result(size_t index) {
  const Outputs outputs = finite_outputs(index);
  return {outputs.score[index], outputs.area[index]};
}

void Model::read_logits(size_t index, float* logits, size_t count) {
  if (count != logits_count()) {
    fail(COLONFORMER_ERROR_ARGUMENT, "A frame has ", logits_count(), " logits, not ", count, ".");
  }
  std::copy_n(finite_outputs(index).logits + index * count, count, logits);
}

// Drops the last results, so that a failed call cannot be answered with an older frame's.
// A caller who takes masks on the GPU and never reads a result must still hear of a bad one.
void Model::finish_previous() {
  const size_t count = std::exchange(count_, 0);
  const Outputs outputs = backend_->wait();
  bool missed = false;
  for (size_t index = 0; index < count; ++index) {
    missed = missed || (unread_[index] && !is_finite(outputs, index));
    unread_[index] = false;
  }
  if (missed) {
    fail(COLONFORMER_ERROR_NOT_FINITE,
         "The model gave NaN or infinite logits in the previous call, whose result was not read. "
         "That mask means nothing, and this call was not run. ",
         kCalibrate);
  }
}

Outputs Model::finite_outputs(size_t index) {
  if (index >= count_) {
    fail(COLONFORMER_ERROR_ARGUMENT, "There is no result ", index,
         ": the last call to segment or enqueue ran ", count_, " frames.");
  }
  const Outputs outputs = backend_->wait();
  unread_[index] = false;
  if (!is_finite(outputs, index)) {
    fail(COLONFORMER_ERROR_NOT_FINITE, "The model gave NaN or infinite logits for frame ", index,
         ", so it has no mask. ", kCalibrate);
  }
  return outputs;
}

bool Model::is_finite(const Outputs& outputs, size_t index) const {
  const float* first = outputs.logits + index * logits_count();
  return std::all_of(first, first + logits_count(), [](float x) { return std::isfinite(x); });
}

size_t Model::logits_count() const {
  return static_cast<size_t>(contract_.logits_width * contract_.logits_height);
}

}  // namespace ctrt
