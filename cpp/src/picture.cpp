#include "picture.hpp"

#include <cmath>
#include <numeric>

namespace ctrt {
namespace {

constexpr size_t kCells = COLONFORMER_THUMBNAIL_CELLS;
constexpr float kLeastShading = 0.75f, kMostShading = 12;  // in levels of 255
constexpr double kLeastShaded = 0.25;                      // of the cells
constexpr double kNoise = 1.35;                            // twist over contrast

double deviation(const float* thumbnail) {
  const double mean = std::accumulate(thumbnail, thumbnail + kThumbnailSize, 0.0) / kThumbnailSize;
  double squares = 0;
  for (size_t cell = 0; cell < kThumbnailSize; ++cell) {
    squares += (thumbnail[cell] - mean) * (thumbnail[cell] - mean);
  }
  return std::sqrt(squares / kThumbnailSize);
}

}  // namespace

// The twist of four neighbouring cells is zero on flat colours, bars and ramps.
bool has_picture(const float* thumbnail) {
  constexpr double count = (kCells - 1) * (kCells - 1);
  double shaded = 0, total = 0;
  for (size_t row = 0; row + 1 < kCells; ++row) {
    const float *upper = thumbnail + row * kCells, *lower = upper + kCells;
    for (size_t x = 0; x + 1 < kCells; ++x) {
      const float twist = std::abs((lower[x + 1] - lower[x]) - (upper[x + 1] - upper[x]));
      shaded += twist > kLeastShading && twist < kMostShading;
      total += twist;
    }
  }
  return shaded >= kLeastShaded * count && total / count < kNoise * deviation(thumbnail);
}

}  // namespace ctrt
