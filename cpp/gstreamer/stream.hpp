// The element from start to stop: what it does to each frame, and what it posts on the bus.
#pragma once

#include <gst/base/gstbasetransform.h>
#include <gst/video/video.h>

#include <tuple>

#include "detector.hpp"
#include "properties.hpp"

namespace element {

// Failures are exceptions, which the element posts as errors.
class Stream {
 public:
  Stream(GstBaseTransform* owner, const Settings& settings, Properties& properties);

  const colonformer::Contract& contract() const { return detector_.contract(); }
  void set_format(const GstVideoInfo& info);
  // After a seek or a change of source, the old tracks mean nothing.
  void forget() { starts_anew_ = true; }
  void process(GstBuffer* buffer);

 private:
  bool source_is_live() const;
  double stream_ms(const GstBuffer* buffer);
  void check_layout(GstBuffer* buffer) const;
  void copy(GstBuffer* buffer, uint8_t* packed);
  void draw(GstBuffer* buffer, const colonformer::Display& display);
  void announce(const Snapshot& snapshot, const std::string& cause);
  void post(GstStructure* news) const;

  GstBaseTransform* const owner_;
  const Mode mode_;
  Properties& properties_;
  GstVideoInfo info_{};
  std::atomic<bool> starts_anew_{true};
  bool live_ = true;
  std::optional<double> previous_ms_;
  // What the bus has heard. A stream starts stale.
  std::tuple<colonformer_state, colonformer_picture, int32_t> announced_{
      COLONFORMER_STATE_STALE, COLONFORMER_PICTURE_UNKNOWN, 0};
  Detector detector_;  // last, since its threads use the rest
};

}  // namespace element
