#include "regions.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>
#include <tuple>

namespace ctrt {
namespace {

// The pixels on either side of each cell's centre. A bilinear resize is linear between them.
std::set<int32_t> turning_pixels(int64_t cells, int32_t pixels) {
  std::set<int32_t> turning{0, pixels - 1};
  for (int64_t cell = 0; cell < cells; ++cell) {
    const auto after = static_cast<int32_t>(((2 * cell + 1) * pixels + cells) / (2 * cells));
    if (after > 0) turning.insert(after - 1);
    if (after < pixels) turning.insert(after);
  }
  return turning;
}

// Of the decimal that the manifest holds, such as 0.3, and not of the float that is nearest to it.
double logit(float probability) {
  char digits[32];
  double decimal = probability;
  std::from_chars(digits, std::to_chars(digits, digits + sizeof digits, probability).ptr, decimal);
  return std::log(decimal / (1 - decimal));
}

}  // namespace

RegionFinder::RegionFinder(const colonformer_contract& contract)
    : view_{contract.crop_x, contract.crop_y, contract.crop_width, contract.crop_height},
      logits_width_(static_cast<size_t>(contract.logits_width)),
      threshold_(logit(contract.threshold)),
      level_(static_cast<float>(threshold_)),
      peaks_(static_cast<size_t>(contract.logits_height)) {
  for (const int32_t x : turning_pixels(contract.logits_width, view_.width)) {
    columns_.push_back(
        tap(x, (x + 0.5) * contract.logits_width / view_.width, contract.logits_width));
  }
  // Python leaves the rows to OpenCV, which divides first. That decides ties with the threshold.
  const double scale = static_cast<double>(contract.logits_height) / view_.height;
  for (int32_t y = 0; y < view_.height; ++y) {
    rows_.push_back(tap(y, (y + 0.5) * scale, contract.logits_height));
  }
  narrow_.resize(peaks_.size() * columns_.size());
  values_.resize(columns_.size());
  const size_t most_runs = columns_.size() / 2 + 1;
  above_.reserve(most_runs);
  runs_.reserve(most_runs);
  parts_.reserve(2 * most_runs);
  open_.reserve(2 * most_runs);
  largest_.reserve(COLONFORMER_MAX_REGIONS + 1);
}

void RegionFinder::find(const float* logits, colonformer_findings& findings) {
  largest_.clear();
  count_ = 0;
  widen(logits);
  for (const Tap& row : rows_) {
    // Interpolation cannot exceed the peak.
    if (std::max(peaks_[row.before], peaks_[row.after]) >= level_) add_runs(row);
    join_rows();
    end_row();
  }
  end_row();

  findings.view = view_;
  findings.region_count = static_cast<int32_t>(largest_.size());
  findings.regions_left_out = count_ - findings.region_count;
  std::transform(largest_.begin(), largest_.end(), findings.regions, [&](const Part& part) {
    const colonformer_box box{view_.x + part.left, view_.y + part.top, part.right - part.left,
                              part.bottom - part.top};
    return colonformer_region{box, part.area, 1 / (1 + std::exp(-part.peak))};
  });
}

RegionFinder::Tap RegionFinder::tap(int32_t pixel, double centre, int32_t cells) {
  const double position = std::clamp(centre - 0.5, 0.0, cells - 1.0);
  const auto before = static_cast<size_t>(position);
  return {pixel, before, std::min(before + 1, static_cast<size_t>(cells - 1)),
          static_cast<float>(position - std::floor(position))};
}

void RegionFinder::widen(const float* logits) {
  for (size_t y = 0; y < peaks_.size(); ++y) {
    const float* cells = logits + y * logits_width_;
    float* const row = &narrow_[y * columns_.size()];
    float* const end = std::transform(columns_.begin(), columns_.end(), row, [&](const Tap& x) {
      return cells[x.before] + x.share * (cells[x.after] - cells[x.before]);
    });
    peaks_[y] = *std::max_element(row, end);
  }
}

// Each run starts as a part of its own.
void RegionFinder::add_runs(const Tap& row) {
  const size_t count = columns_.size();
  const float *upper = &narrow_[row.before * count], *lower = &narrow_[row.after * count];
  for (size_t x = 0; x < count; ++x) {
    // Rounded once, as by the fused multiply-add in OpenCV's resize.
    values_[x] = static_cast<float>(upper[x] + double{row.share} * (lower[x] - upper[x]));
  }
  for (size_t x = 0; x < count; ++x) {
    if (!(values_[x] >= level_)) continue;
    const int32_t start = x ? crossing(x - 1) : 0;
    float peak = values_[x];
    while (x + 1 < count && values_[x + 1] >= level_) peak = std::max(peak, values_[++x]);
    const int32_t stop = x + 1 < count ? crossing(x) : view_.width;
    runs_.push_back({start, stop, parts_.size()});
    parts_.push_back(
        {start, row.pixel, stop, row.pixel + 1, stop - start, start, peak, parts_.size()});
  }
}

// The first pixel after `column` that lies on the other side of the threshold.
int32_t RegionFinder::crossing(size_t column) const {
  const double left = values_[column], right = values_[column + 1];
  const double span = columns_[column + 1].pixel - columns_[column].pixel;
  const double distance = span * (threshold_ - left) / (right - left);
  const double steps = left >= level_ ? std::floor(distance) + 1 : std::ceil(distance);
  // In this order, the NaN that overflowing logits give becomes 1.
  return columns_[column].pixel + static_cast<int32_t>(std::min(span, std::max(1.0, steps)));
}

void RegionFinder::join_rows() {
  size_t first = 0;
  for (const Run& run : runs_) {
    while (first < above_.size() && above_[first].stop < run.start) ++first;
    for (size_t at = first; at < above_.size() && above_[at].start <= run.stop; ++at) {
      Part &kept = parts_[root(above_[at].part)], &other = parts_[root(run.part)];
      if (&kept == &other) continue;
      if (std::tie(other.top, other.first_x) < std::tie(kept.top, kept.first_x)) {
        kept.top = other.top;
        kept.first_x = other.first_x;
      }
      kept.left = std::min(kept.left, other.left);
      kept.right = std::max(kept.right, other.right);
      kept.bottom = std::max(kept.bottom, other.bottom);
      kept.area += other.area;
      kept.peak = std::max(kept.peak, other.peak);
      other.parent = kept.parent;
    }
  }
}

// Parts that reach this row stay open. The others are whole regions.
void RegionFinder::end_row() {
  for (Run& run : runs_) {
    Part& part = parts_[root(run.part)];
    if (part.next == kNone) {
      open_.push_back(part);
      open_.back().parent = part.next = open_.size() - 1;
    }
    run.part = part.next;
  }
  for (size_t index = 0; index < parts_.size(); ++index) {
    if (parts_[index].parent == index && parts_[index].next == kNone) keep(parts_[index]);
  }
  parts_.swap(open_);
  open_.clear();
  above_.swap(runs_);
  runs_.clear();
}

size_t RegionFinder::root(size_t part) {
  while (parts_[part].parent != part) part = parts_[part].parent;
  return part;
}

void RegionFinder::keep(const Part& part) {
  const auto comes_first = [](const Part& a, const Part& b) {
    return std::tie(b.area, a.top, a.first_x) < std::tie(a.area, b.top, b.first_x);
  };
  largest_.insert(std::upper_bound(largest_.begin(), largest_.end(), part, comes_first), part);
  if (largest_.size() > COLONFORMER_MAX_REGIONS) largest_.pop_back();
  ++count_;
}

}  // namespace ctrt
