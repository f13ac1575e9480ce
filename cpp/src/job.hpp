// Checking a caller's frames and masks against the contract.
#pragma once

#include "backend.hpp"

namespace ctrt {

// A job with room for a whole batch, so that `fill_job` never allocates.
Job empty_job(const colonformer_contract& contract);

void fill_job(Job& job, const colonformer_contract& contract, const colonformer_frame* frames,
              const colonformer_mask* masks, size_t count);

}  // namespace ctrt
