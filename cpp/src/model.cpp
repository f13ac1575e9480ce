#include "model.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "job.hpp"
#include "known_answer.hpp"
#include "messages.hpp"
#include "picture.hpp"

namespace ctrt {
namespace {

constexpr bool kHasTensorRT = COLONFORMER_HAS_TENSORRT;
constexpr bool kHasOnnxRuntime = COLONFORMER_HAS_ONNXRUNTIME;
constexpr const char* kCalibrate =
    "For an FP16 model, export again with --calib on frames like this one.";

// With AUTO, running on the CPU where a GPU is expected gives a warning or an error.
colonformer_backend choose_backend(const Bundle& bundle, colonformer_backend wanted) {
  if (wanted != COLONFORMER_BACKEND_AUTO) return wanted;
  bool gpu = false;
  try {
    if constexpr (kHasTensorRT) gpu = gpu_present();
  } catch (const Failure&) {
    if (bundle.engine) throw;  // otherwise a broken driver is no reason to refuse the CPU
  }
  if (!kHasOnnxRuntime || (bundle.engine && gpu)) return COLONFORMER_BACKEND_TENSORRT;
  const char* cause = kHasTensorRT ? "there is no CUDA device" : "TensorRT is not built in";
  if (bundle.engine && !bundle.engine->built_on.empty()) {
    fail(COLONFORMER_ERROR_UNAVAILABLE, "The engine of ", bundle.folder.string(),
         " was built on a GPU (", bundle.engine->built_on, "), but ", cause,
         ". To run on the CPU, ask for the backend onnxruntime.");
  }
  if (bundle.engine) {
    log(COLONFORMER_LOG_WARNING,
        text("The bundle has an engine, but ", cause, ": it runs on the CPU.").c_str());
  } else if (gpu) {
    log(COLONFORMER_LOG_WARNING,
        text("The bundle has no engine, so it runs on the CPU. Run: ", bundle.build_command())
            .c_str());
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

}  // namespace

bool has_backend(colonformer_backend backend) {
  return (backend == COLONFORMER_BACKEND_TENSORRT && kHasTensorRT) ||
         (backend == COLONFORMER_BACKEND_ONNXRUNTIME && kHasOnnxRuntime);
}

Model::Model(const Bundle& bundle, colonformer_backend wanted)
    : contract_(bundle.contract),
      regions_(contract_),
      job_(empty_job(contract_)),
      unread_(contract_.batch) {
  contract_.backend = choose_backend(bundle, wanted);
  backend_ = open_backend(bundle, contract_.backend);
  if (contract_.backend == COLONFORMER_BACKEND_TENSORRT && !bundle.gate_ran_engine) {
    contract_.passed_gate = 0;
  }
  description_ = backend_->description();
  contract_.description = description_.c_str();
  model_sha256_ = bundle.model_sha256;
  contract_.model_sha256 = model_sha256_.c_str();
  if (const std::string fault = known_answer_fault(*backend_, bundle); !fault.empty()) {
    const std::string cure =
        contract_.backend == COLONFORMER_BACKEND_TENSORRT
            ? "Do not use this engine. Build it again, or with another TensorRT: " +
                  bundle.build_command()
            : "Try another ONNX Runtime version, or export again with ctrt-export.";
    fail(COLONFORMER_ERROR_KNOWN_ANSWER, description_, " fails the known-answer test: ", fault,
         ".\n", cure);
  }
  log(COLONFORMER_LOG_INFO, text(description_, " passed the known-answer test.").c_str());
}

uint8_t* Model::new_frame_buffer() {
  return backend_->new_host_buffer(contract_.rows * contract_.row_bytes);
}

void Model::segment(const colonformer_frame* frames, const colonformer_mask* masks, size_t count) {
  finish_previous();
  fill_job(job_, contract_, frames, masks, count);
  backend_->submit(job_);
  count_ = count;
  for (size_t index = 0; index < count; ++index)
    checked_outputs(index, masks ? masks + index : nullptr);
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
  const Outputs outputs = checked_outputs(index);
  return {outputs.score[index], outputs.area[index]};
}

void Model::read_logits(size_t index, float* logits, size_t count) {
  if (count != logits_count()) {
    fail(COLONFORMER_ERROR_ARGUMENT, "A frame has ", logits_count(), " logits, not ", count, ".");
  }
  std::copy_n(checked_outputs(index).logits + index * count, count, logits);
}

void Model::read_findings(size_t index, colonformer_findings& findings) {
  const Outputs outputs = checked_outputs(index);
  if (outputs.thumbnail) {
    std::copy_n(outputs.thumbnail + index * kThumbnailSize, kThumbnailSize, findings.thumbnail);
    findings.picture =
        has_picture(findings.thumbnail) ? COLONFORMER_PICTURE_PRESENT : COLONFORMER_PICTURE_MISSING;
  }
  regions_.find(outputs.logits + index * logits_count(), findings);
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

Outputs Model::checked_outputs(size_t index, const colonformer_mask* mask) {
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
  const float* logits = outputs.logits + index * logits_count();
  if (!peak_is_shown(contract_, logits, mask, outputs.score[index], outputs.area[index])) {
    fail(COLONFORMER_ERROR_KNOWN_ANSWER, description_, " gave a mask, area or score for frame ",
         index, " that is at odds with its logits. Do not use it.");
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
