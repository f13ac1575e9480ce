// An open bundle: its backend, and the results of its last call.
#pragma once

#include "backend.hpp"
#include "regions.hpp"

namespace ctrt {

class Model {
 public:
  Model(const Bundle& bundle, colonformer_backend wanted);

  const colonformer_contract& contract() const { return contract_; }
  uint8_t* new_frame_buffer();
  void segment(const colonformer_frame* frames, const colonformer_mask* masks, size_t count);
  void enqueue(const colonformer_frame* frames, const colonformer_mask* masks, size_t count,
               void* stream);
  colonformer_result result(size_t index);
  void read_logits(size_t index, float* logits, size_t count);
  void read_findings(size_t index, colonformer_findings& findings);

 private:
  void finish_previous();
  Outputs checked_outputs(size_t index, const colonformer_mask* mask = nullptr);
  bool is_finite(const Outputs& outputs, size_t index) const;
  size_t logits_count() const;

  colonformer_contract contract_;
  std::unique_ptr<Backend> backend_;
  std::string description_, model_sha256_;
  RegionFinder regions_;
  Job job_;
  size_t count_ = 0;          // frames in the last call
  std::vector<bool> unread_;  // for each: enqueued, and its logits not yet checked
};

bool has_backend(colonformer_backend backend);

}  // namespace ctrt
