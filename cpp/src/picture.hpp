// Whether a frame shows tissue, by the rule of colonformer_trt/data/picture.py.
#pragma once

#include <colonformer/colonformer.h>

namespace ctrt {

inline constexpr size_t kThumbnailSize = COLONFORMER_THUMBNAIL_CELLS * COLONFORMER_THUMBNAIL_CELLS;

bool has_picture(const float* thumbnail);

}  // namespace ctrt
