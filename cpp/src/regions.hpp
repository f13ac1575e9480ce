// The mask's regions, worked out from the small logits as colonformer_trt/runtime/regions.py does.
#pragma once

#include <colonformer/colonformer.h>

#include <vector>

namespace ctrt {

// Between turning pixels, a row of the enlarged logits is a straight line. So they are enlarged at
// those columns only, and a run of polyp pixels ends where such a line meets the threshold.
// Only two rows of runs are kept, so the memory is fixed however many regions a frame has.
class RegionFinder {
 public:
  explicit RegionFinder(const colonformer_contract& contract);

  // Fills in the view and the regions. The logits must be finite.
  void find(const float* logits, colonformer_findings& findings);

 private:
  // Where a pixel reads the logits, along one axis.
  struct Tap {
    int32_t pixel;
    size_t before, after;
    float share;
  };
  // A region so far. Those that have met point to one of their number.
  struct Part {
    int32_t left, top, right, bottom, area;
    int32_t first_x;  // where its top row starts, which orders regions of equal area
    float peak;
    size_t parent;
    size_t next = kNone;  // its place among the next row's parts
  };
  struct Run {
    int32_t start, stop;
    size_t part;
  };
  static constexpr size_t kNone = SIZE_MAX;

  static Tap tap(int32_t pixel, double centre, int32_t cells);
  void widen(const float* logits);
  void add_runs(const Tap& row);
  int32_t crossing(size_t column) const;
  void join_rows();
  void end_row();
  size_t root(size_t part);
  void keep(const Part& part);

  colonformer_box view_;
  size_t logits_width_;
  double threshold_;
  float level_;  // the threshold, as the graph compares it
  std::vector<Tap> columns_, rows_;
  std::vector<float> narrow_, peaks_, values_;  // at the columns: each row of logits, and one row
  std::vector<Run> above_, runs_;
  std::vector<Part> parts_, open_, largest_;
  int32_t count_ = 0;
};

}  // namespace ctrt
