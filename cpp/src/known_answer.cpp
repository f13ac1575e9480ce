#include "known_answer.hpp"

#include <algorithm>
#include <cmath>

#include "job.hpp"
#include "messages.hpp"

namespace ctrt {
namespace {

constexpr double kTie = 1e-3;  // of the largest logit: so near the threshold, either is right
constexpr double kScoreTolerance = 1e-3;
constexpr double kThumbnailTolerance = 0.5;  // levels of 255

double sigmoid(double logit) { return 1 / (1 + std::exp(-logit)); }

double logit_threshold(const colonformer_contract& contract) {
  return std::log(contract.threshold / (1.0 - contract.threshold));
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
float largest_error(const float* found, const std::string& known) {
  std::vector<float> expected(known.size() / sizeof(float));
  std::copy(known.begin(), known.end(), reinterpret_cast<char*>(expected.data()));
  float largest = 0;
  for (size_t at = 0; at < expected.size(); ++at) {
    const float error = std::abs(found[at] - expected[at]);
    if (std::isnan(error)) return error;
    largest = std::max(largest, error);
  }
  return largest;
}

// Where a bilinear resize reads its source for one pixel.
struct Tap {
  template <typename Value>
  double read(const Value* values, size_t step) const {
    return values[before * step] * (1 - share) + values[after * step] * share;
  }

  size_t before, after;
  double share;
};

Tap tap(int32_t cells, int32_t pixels, int32_t pixel) {
  const double at = std::clamp((pixel + 0.5) * cells / pixels - 0.5, 0.0, cells - 1.0);
  return {static_cast<size_t>(at), static_cast<size_t>(std::ceil(at)), at - std::floor(at)};
}

std::vector<Tap> taps(int32_t cells, int32_t pixels) {
  std::vector<Tap> found;
  for (int32_t pixel = 0; pixel < pixels; ++pixel) found.push_back(tap(cells, pixels, pixel));
  return found;
}

// One frame's mask, area and score must follow from its logits.
std::string output_fault(const colonformer_contract& contract, const float* logits,
                         const colonformer_mask& mask, float score, int32_t area) {
  const auto cells = static_cast<size_t>(contract.logits_width);
  const auto [lowest, highest] =
      std::minmax_element(logits, logits + contract.logits_width * contract.logits_height);
  const double tie = kTie * std::max({1.0f, -*lowest, *highest});
  const double threshold = logit_threshold(contract);
  const std::vector<Tap> columns = taps(contract.logits_width, contract.crop_width);
  const uint8_t* marks = mask.data + contract.crop_y * contract.width + contract.crop_x;
  std::vector<double> line(cells);
  double peak = *lowest;
  int64_t strays = 0, marked = 0;
  for (const Tap& row : taps(contract.logits_height, contract.crop_height)) {
    for (size_t cell = 0; cell < cells; ++cell) line[cell] = row.read(logits + cell, cells);
    for (size_t x = 0; x < columns.size(); ++x) {
      const double value = columns[x].read(line.data(), 1);
      peak = std::max(peak, value);
      strays += marks[x] < (value > threshold + tie) || marks[x] > (value >= threshold - tie);
      marked += marks[x] != 0;
    }
    marks += contract.width;
  }
  const auto everywhere =
      std::count_if(mask.data, mask.data + mask.size, [](uint8_t x) { return x; });
  strays += everywhere - marked + std::abs(marked - area);
  if (strays) return text("its mask or area is at odds with its logits, by ", strays, " pixels");
  const double error = std::abs(score - sigmoid(peak));
  if (error <= kScoreTolerance) return "";
  return text("its score is at odds with its logits, by ", error);
}

}  // namespace

bool peak_is_shown(const colonformer_contract& contract, const float* logits,
                   const colonformer_mask* mask, float score, int32_t area) {
  const int32_t columns = contract.logits_width, rows = contract.logits_height;
  const auto [lowest, highest] = std::minmax_element(logits, logits + columns * rows);
  // No pixel is above the highest cell, and the score is at least that of the pixel at its centre.
  const auto cell = static_cast<int32_t>(highest - logits);
  const auto x = static_cast<int32_t>((cell % columns + 0.5) * contract.crop_width / columns);
  const auto y = static_cast<int32_t>((cell / columns + 0.5) * contract.crop_height / rows);
  const Tap across = tap(columns, contract.crop_width, x),
            down = tap(rows, contract.crop_height, y);
  const auto along = [&](size_t row) {
    return across.read(logits + row * static_cast<size_t>(columns), 1);
  };
  const double tie = kTie * std::max({1.0f, -*lowest, *highest});
  const double least = along(down.before) * (1 - down.share) + along(down.after) * down.share - tie;
  const double most = *highest + tie;
  if (!(score >= sigmoid(least) - kScoreTolerance && score <= sigmoid(most) + kScoreTolerance))
    return false;
  if (most < logit_threshold(contract)) return area == 0;
  if (least < logit_threshold(contract)) return true;
  const auto row = static_cast<size_t>(contract.crop_y + y),
             column = static_cast<size_t>(contract.crop_x + x);
  return area > 0 && (!mask || mask->data[row * mask->stride + column] == 1);
}

// Every batch slot has a frame of its own, and goes the way that a caller's frame would.
std::string known_answer_fault(Backend& backend, const Bundle& bundle) {
  const colonformer_contract& contract = bundle.contract;
  const std::string pixels = read_known(bundle, kKnownFrame, kFrame);
  const std::string expected = read_known(bundle, kKnownLogits, kLogits);
  const std::string thumbnail =
      bundle.has_thumbnail() ? read_known(bundle, kKnownThumbnail, kThumbnail) : "";
  std::vector<uint8_t> marks(bundle.tensors[kMask].bytes());
  const size_t frame_size = pixels.size() / contract.batch;
  const size_t mask_size = marks.size() / contract.batch;
  std::vector<colonformer_frame> frames;
  std::vector<colonformer_mask> masks;
  for (size_t slot = 0; slot < contract.batch; ++slot) {
    const colonformer_plane plane{&pixels[slot * frame_size], frame_size, contract.row_bytes};
    frames.push_back({contract.width, contract.height, contract.pixel_format, plane, {}});
    masks.push_back({&marks[slot * mask_size], mask_size, static_cast<size_t>(contract.width)});
  }
  Job job = empty_job(contract);
  fill_job(job, contract, frames.data(), masks.data(), contract.batch);
  backend.submit(job);
  const Outputs outputs = backend.wait();

  const double error = largest_error(outputs.logits, expected);
  if (!(error <= bundle.known_answer_tolerance)) {
    return text("logits are off by ", error, ", and the limit is ", bundle.known_answer_tolerance);
  }
  const double thumbnail_error = largest_error(outputs.thumbnail, thumbnail);
  if (!(thumbnail_error <= kThumbnailTolerance)) {
    return text("its thumbnail is off by ", thumbnail_error);
  }
  const size_t count = bundle.tensors[kLogits].count() / contract.batch;
  for (size_t slot = 0; slot < contract.batch; ++slot) {
    const std::string fault = output_fault(contract, outputs.logits + slot * count, masks[slot],
                                           outputs.score[slot], outputs.area[slot]);
    if (!fault.empty()) return fault;
  }
  return "";
}

}  // namespace ctrt
