#include "alarm.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "messages.hpp"

namespace ctrt {
namespace {

constexpr auto kWrong = COLONFORMER_ERROR_ARGUMENT;
constexpr double kFrozenMs = 300;
constexpr double kHoldMs = 200;  // for which a confirmed track keeps its box through a gap
constexpr double kStill = 0.5;   // the mean change in a thumbnail's levels
constexpr int32_t kReach = 20;   // boxes are grown by the view's width over this, for motion

using Box = colonformer_box;

Box united(const Box& a, const Box& b) {
  const int32_t x = std::min(a.x, b.x), y = std::min(a.y, b.y);
  return {x, y, std::max(a.x + a.width, b.x + b.width) - x,
          std::max(a.y + a.height, b.y + b.height) - y};
}

// Intersection over union, once each box is grown by `reach` on every side.
double overlap(const Box& a, const Box& b, int32_t reach) {
  const double grown = 2.0 * reach;
  const double width = std::min(a.x + a.width, b.x + b.width) - std::max(a.x, b.x) + grown;
  const double height = std::min(a.y + a.height, b.y + b.height) - std::max(a.y, b.y) + grown;
  if (width <= 0 || height <= 0) return 0;
  const double both =
      (a.width + grown) * (a.height + grown) + (b.width + grown) * (b.height + grown);
  return width * height / (both - width * height);
}

bool is_box(const Box& box) {
  return box.x >= 0 && box.y >= 0 && box.width > 0 && box.height > 0 &&
         box.width <= INT32_MAX - box.x && box.height <= INT32_MAX - box.y;
}

// Findings lie in the caller's memory. Those that were never filled in must not read as "clear".
bool is_sound(const colonformer_findings& findings) {
  const auto is_region = [](const colonformer_region& region) {
    return is_box(region.box) && region.area > 0 && region.score >= 0 && region.score <= 1;
  };
  return findings.picture >= COLONFORMER_PICTURE_UNKNOWN &&
         findings.picture <= COLONFORMER_PICTURE_PRESENT && is_box(findings.view) &&
         findings.region_count >= 0 && findings.region_count <= COLONFORMER_MAX_REGIONS &&
         std::all_of(findings.regions, findings.regions + findings.region_count, is_region);
}

}  // namespace

Alarm::Alarm(const colonformer_alarm_settings& settings) : settings_(settings) {
  if (!(0 <= settings.off && settings.off <= settings.on && settings.on <= 1)) {
    fail(kWrong, "The alarm needs 0 <= off <= on <= 1, not off=", settings.off,
         " and on=", settings.on, ".");
  }
  if (!(0 <= settings.min_area && settings.min_area < 1)) {
    fail(kWrong, "min_area is a share of the view, from 0 to 1; not ", settings.min_area, ".");
  }
  if (!(settings.on_ms >= 0 && settings.off_ms >= 0 && settings.stale_ms > 0)) {
    fail(kWrong, "on_ms and off_ms must be 0 or more, and stale_ms more than 0.");
  }
  tracks_.reserve(COLONFORMER_MAX_TRACKS);
}

void Alarm::follow(double time_ms, const colonformer_findings* findings) {
  if (!(std::isfinite(time_ms) && time_ms >= latest_ms_)) {
    move_to(latest_ms_, COLONFORMER_STATE_FAILED);
    fail(kWrong, "Time must not go back: ", std::to_string(time_ms), " ms follows ",
         std::to_string(latest_ms_), " ms.");
  }
  if (!findings || findings->region_count == -1) return move_to(time_ms, COLONFORMER_STATE_FAILED);
  if (!is_sound(*findings)) {
    move_to(time_ms, COLONFORMER_STATE_FAILED);
    fail(kWrong, "`findings` has an impossible picture, view, count or region. ",
         "Fill it with colonformer_read_findings.");
  }
  if (findings->picture == COLONFORMER_PICTURE_MISSING) {
    move_to(time_ms, COLONFORMER_STATE_NO_PICTURE);
  } else {
    move_to(time_ms, std::nullopt);
    for (size_t index = 0; index < static_cast<size_t>(findings->region_count); ++index) {
      region_tracks_[index] = add(*findings, index);
    }
  }
  for (auto track = tracks_.begin(); track != tracks_.end();) {
    track = goes_on(*track) ? track + 1 : tracks_.erase(track);
  }
  picture_ = findings->picture;
  if (picture_ == COLONFORMER_PICTURE_PRESENT) watch_for_freeze(findings->thumbnail);
}

void Alarm::read(double now_ms, colonformer_display& display) const {
  display.state = state(now_ms);
  display.picture = picture_;
  display.frozen = frozen_;
  display.late = !(now_ms - latest_ms_ <= kHoldMs);
  for (const Track& track : tracks_) {
    colonformer_track& copy = display.tracks[display.track_count++] = track;
    copy.marked = display.state == COLONFORMER_STATE_POLYP && track.confirmed &&
                  now_ms - track.seen_ms <= kHoldMs;
  }
  std::copy(region_tracks_.begin(), region_tracks_.end(), display.region_tracks);
}

void Alarm::move_to(double time_ms, std::optional<colonformer_state> blind) {
  const bool broken =
      blind == COLONFORMER_STATE_FAILED || time_ms - latest_ms_ > settings_.stale_ms;
  for (Track& track : tracks_) {
    track.score = track.area = 0;
    track.found = false;
    if (broken) track.contrary_since_ms.reset();
  }
  if (broken || blind) still_since_ms_.reset();
  latest_ms_ = time_ms;
  blind_ = blind;
  picture_ = COLONFORMER_PICTURE_UNKNOWN;
  region_tracks_.fill(0);
  frozen_ = false;
}

// Gives the number of the region's track, or 0 if there is no room for one.
int64_t Alarm::add(const colonformer_findings& findings, size_t index) {
  const colonformer_region& region = findings.regions[index];
  const Box& view = findings.view;
  Track* track = match(findings, index);
  if (!track) track = start();
  if (!track) return 0;
  track->box = track->found ? united(track->box, region.box) : region.box;
  track->found = true;
  track->seen_ms = latest_ms_;
  track->score = std::max(track->score, double{region.score});
  track->area += region.area / (static_cast<double>(view.width) * view.height);
  return track->number;
}

// A region that touches a track's part in this frame is another piece of it. A confirmed track
// chooses first, and waits for the region that fits it best.
Alarm::Track* Alarm::match(const colonformer_findings& findings, size_t index) {
  const Box& box = findings.regions[index].box;
  const auto *later = findings.regions + index + 1, *end = findings.regions + findings.region_count;
  const int32_t reach = findings.view.width / kReach;
  Track* best = nullptr;
  std::pair best_rank{0, 0.0};
  for (Track& track : tracks_) {
    const std::pair rank{track.confirmed, overlap(box, track.box, track.found ? reach / 4 : reach)};
    if (rank.second == 0 || rank <= best_rank) continue;
    const auto fits_better = [&](const colonformer_region& rival) {
      return overlap(rival.box, track.box, reach) > rank.second;
    };
    if (track.confirmed && !track.found && std::any_of(later, end, fits_better)) continue;
    best = &track;
    best_rank = rank;
  }
  return best;
}

// When there is no room, the speck that was seen longest ago gives way.
Alarm::Track* Alarm::start() {
  if (tracks_.size() == COLONFORMER_MAX_TRACKS) {
    auto spare = tracks_.end();
    for (auto track = tracks_.begin(); track != tracks_.end(); ++track) {
      if (track->confirmed || track->found) continue;
      if (spare == tracks_.end() || track->seen_ms < spare->seen_ms) spare = track;
    }
    if (spare == tracks_.end()) return nullptr;
    tracks_.erase(spare);
  }
  tracks_.push_back({});
  tracks_.back().number = ++last_number_;
  return &tracks_.back();
}

bool Alarm::goes_on(Track& track) const {
  const bool is_there = track.seen_ms == latest_ms_, confirmed = track.confirmed;
  const double threshold = confirmed ? settings_.off : settings_.on;
  const bool shown = is_there && track.score >= threshold && track.area >= settings_.min_area;
  if (shown == confirmed) {
    track.contrary_since_ms.reset();
    return is_there || !has_lasted(track.seen_ms, settings_.off_ms);
  }
  if (!track.contrary_since_ms) track.contrary_since_ms = latest_ms_;
  if (confirmed) return !has_lasted(*track.contrary_since_ms, settings_.off_ms);
  if (has_lasted(*track.contrary_since_ms, settings_.on_ms)) {
    track.confirmed = true;
    track.contrary_since_ms.reset();
  }
  return true;
}

// Against the first frame of the spell, so that slow motion adds up.
void Alarm::watch_for_freeze(const float* thumbnail) {
  double change = 0;
  for (size_t cell = 0; cell < kThumbnailSize; ++cell) {
    change += std::abs(thumbnail[cell] - still_[cell]);
  }
  if (still_since_ms_ && change < kStill * kThumbnailSize) {
    frozen_ = has_lasted(*still_since_ms_, kFrozenMs);
  } else {
    still_since_ms_ = latest_ms_;
    std::copy_n(thumbnail, kThumbnailSize, still_.begin());
  }
}

// Three frames at 30 a second are 100 ms, however their times were rounded.
bool Alarm::has_lasted(double since_ms, double duration_ms) const {
  return latest_ms_ - since_ms >= duration_ms - 0.01;
}

colonformer_state Alarm::state(double now_ms) const {
  if (std::isinf(latest_ms_) || !(now_ms - latest_ms_ <= settings_.stale_ms)) {
    return COLONFORMER_STATE_STALE;
  }
  const bool raised =
      std::any_of(tracks_.begin(), tracks_.end(), [](const Track& each) { return each.confirmed; });
  return blind_.value_or(raised ? COLONFORMER_STATE_POLYP : COLONFORMER_STATE_CLEAR);
}

}  // namespace ctrt
