// Tracks and the alarm, by the rules of colonformer_trt/runtime/video/alarm.py and tracks.py.
// tests/tracking.py holds both to the same cases.
#pragma once

#include <colonformer/colonformer.h>

#include <array>
#include <limits>
#include <optional>
#include <vector>

#include "picture.hpp"

namespace ctrt {

class Alarm {
 public:
  explicit Alarm(const colonformer_alarm_settings& settings);

  void follow(double time_ms, const colonformer_findings* findings);
  void read(double now_ms, colonformer_display& display) const;

 private:
  struct Track : colonformer_track {
    bool found = false;  // in the frame that is being followed
    // Since when the frames have disagreed with `confirmed`.
    std::optional<double> contrary_since_ms{};
  };

  void move_to(double time_ms, std::optional<colonformer_state> blind);
  int64_t add(const colonformer_findings& findings, size_t index);
  Track* match(const colonformer_findings& findings, size_t index);
  Track* start();
  bool goes_on(Track& track) const;
  void watch_for_freeze(const float* thumbnail);
  bool has_lasted(double since_ms, double duration_ms) const;
  colonformer_state state(double now_ms) const;

  colonformer_alarm_settings settings_;
  std::vector<Track> tracks_;
  std::array<int64_t, COLONFORMER_MAX_REGIONS> region_tracks_{};
  int64_t last_number_ = 0;
  double latest_ms_ = -std::numeric_limits<double>::infinity();
  std::optional<colonformer_state> blind_;  // why the latest frame says nothing about polyps
  colonformer_picture picture_ = COLONFORMER_PICTURE_UNKNOWN;
  bool frozen_ = false;
  std::optional<double> still_since_ms_;
  std::array<float, kThumbnailSize> still_{};
};

}  // namespace ctrt
