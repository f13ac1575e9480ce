#include "picture.hpp"

#include <cmath>
#include <numeric>

namespace ctrt {
namespace {

constexpr size_t kCells = COLONFORMER_THUMBNAIL_CELLS;
constexpr float kLeastShading = 0.75f, kMostShading = 12;  // in levels of 255
constexpr double kLeastShaded = 0.25;                      // of the cells
constexpr double kNoise = 1.35;                            // twist over contrast
constexpr size_t kRim = 8;                                 // cells, which may hold glare
constexpr double kLeastDetail = 0.01;                      // twist over level, within the rim

double deviation(const float* thumbnail) {
  const double mean = std::accumulate(thumbnail, thumbnail + kThumbnailSize, 0.0) / kThumbnailSize;
  double squares = 0;
  for (size_t cell = 0; cell < kThumbnailSize; ++cell) {
    squares += (thumbnail[cell] - mean) * (thumbnail[cell] - mean);
  }
  return std::sqrt(squares / kThumbnailSize);
}

float twist_at(const float* thumbnail, size_t row, size_t x) {
  const float *upper = thumbnail + row * kCells + x, *lower = upper + kCells;
  return std::abs((lower[1] - lower[0]) - (upper[1] - upper[0]));
}

// A lens against the wall leaves a glow, with almost no twist in its middle.
bool is_red_out(const float* thumbnail) {
  constexpr size_t side = kCells - 2 * kRim, end = kRim + side;
  double level = 0, twist = 0;
  for (size_t row = kRim; row < end; ++row) {
    for (size_t x = kRim; x < end; ++x) {
      level += thumbnail[row * kCells + x];
      if (row + 1 < end && x + 1 < end) twist += twist_at(thumbnail, row, x);
    }
  }
  return twist / ((side - 1) * (side - 1)) < kLeastDetail * level / (side * side);
}

}  // namespace

// The twist of four neighbouring cells is zero on flat colours, bars and ramps.
bool has_picture(const float* thumbnail) {
  constexpr double count = (kCells - 1) * (kCells - 1);
  double shaded = 0, total = 0;
  for (size_t row = 0; row + 1 < kCells; ++row) {
    for (size_t x = 0; x + 1 < kCells; ++x) {
      const float twist = twist_at(thumbnail, row, x);
      shaded += twist > kLeastShading && twist < kMostShading;
      total += twist;
    }
  }
  return shaded >= kLeastShaded * count && !is_red_out(thumbnail) &&
         total / count < kNoise * deviation(thumbnail);
}

}  // namespace ctrt
