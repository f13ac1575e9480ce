#include "stream.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "overlay.hpp"

GST_DEBUG_CATEGORY_EXTERN(colonformer_debug);
#define GST_CAT_DEFAULT colonformer_debug

namespace element {
namespace {

constexpr const char* kPictures[] = {"unknown", "missing", "present"};
constexpr double kUsualFrameMs = 1000.0 / 30;

struct Mapped : GstVideoFrame {
  Mapped(GstVideoInfo& layout, GstBuffer* source, GstMapFlags access) {
    // A second reference would make the buffer read-only.
    const auto how = static_cast<GstMapFlags>(access | GST_VIDEO_FRAME_MAP_FLAG_NO_REF);
    if (!gst_video_frame_map(this, &layout, source, how)) {
      throw std::runtime_error("A frame cannot be mapped. The element needs system memory.");
    }
  }
  Mapped(const Mapped&) = delete;
  Mapped& operator=(const Mapped&) = delete;
  ~Mapped() { gst_video_frame_unmap(this); }
};

// With no thumbnail, a lost signal looks like healthy tissue. That is never called "clear".
const char* state_name(const colonformer::Display& display) {
  const bool unchecked =
      display.state == COLONFORMER_STATE_CLEAR && display.picture != COLONFORMER_PICTURE_PRESENT;
  return unchecked ? "unchecked" : colonformer_state_name(display.state);
}

void attach(GstBuffer* buffer, const colonformer_track& track, double now_ms) {
  const auto& [x, y, width, height] = track.box;
  GstVideoRegionOfInterestMeta* meta = gst_buffer_add_video_region_of_interest_meta(
      buffer, "polyp", static_cast<guint>(x), static_cast<guint>(y), static_cast<guint>(width),
      static_cast<guint>(height));
  meta->id = static_cast<gint>(track.number);
  gst_video_region_of_interest_meta_add_param(
      meta, gst_structure_new("detection", "confidence", G_TYPE_DOUBLE, track.score, "age-ms",
                              G_TYPE_DOUBLE, now_ms - track.seen_ms, nullptr));
}

}  // namespace

Stream::Stream(GstBaseTransform* owner, const Settings& settings, Properties& properties)
    : owner_(owner),
      mode_(settings.mode),
      properties_(properties),
      detector_(settings.bundle, settings.backend, settings.alarm,
                [this](const Snapshot& now, const std::string& cause) { announce(now, cause); }) {
  post(gst_structure_new("colonformer-model", "description", G_TYPE_STRING, contract().description,
                         "sha256", G_TYPE_STRING, contract().model_sha256, "passed-gate",
                         G_TYPE_BOOLEAN, contract().passed_gate, nullptr));
}

void Stream::set_format(const GstVideoInfo& info) {
  info_ = info;
  if (info.interlace_mode == GST_VIDEO_INTERLACE_MODE_INTERLEAVED && !contract().interlaced) {
    GST_ELEMENT_WARNING(owner_, STREAM, FORMAT,
                        ("The video is interlaced, so the model sees combed edges. Export the "
                         "bundle with --interlaced."),
                        (nullptr));
  }
}

void Stream::process(GstBuffer* buffer) {
  const double arrived_ms = clock_ms();
  check_layout(buffer);
  if (starts_anew_.exchange(false)) {
    live_ = mode_ == kAuto ? source_is_live() : mode_ == kLive;
    previous_ms_.reset();
    detector_.restart(live_);
  }
  if (!live_) detector_.wait_until_free();
  // Only a frame that the model can start on at once is copied, and before anything is drawn on it.
  if (uint8_t* packed = detector_.free_buffer()) {
    copy(buffer, packed);
    detector_.submit(live_ ? arrived_ms : stream_ms(buffer), GST_BUFFER_PTS(buffer));
  }
  if (!live_) detector_.wait_until_free();

  const Snapshot now = detector_.snapshot();
  for (int32_t index = 0; index < now.display.track_count; ++index) {
    if (now.display.tracks[index].marked) attach(buffer, now.display.tracks[index], now.now_ms);
  }
  if (properties_.draw) draw(buffer, now.display);
}

// A source that does not answer counts as live: waiting is the greater harm.
bool Stream::source_is_live() const {
  g_autoptr(GstQuery) query = gst_query_new_latency();
  gboolean live = TRUE;
  if (gst_pad_peer_query(owner_->sinkpad, query)) {
    gst_query_parse_latency(query, &live, nullptr, nullptr);
  }
  return live;
}

// A frame with no time of its own, or an earlier one, follows the one before.
double Stream::stream_ms(const GstBuffer* buffer) {
  const GstSegment& segment = owner_->segment;
  const GstClockTime time =
      segment.format == GST_FORMAT_TIME
          ? gst_segment_to_running_time(&segment, GST_FORMAT_TIME, GST_BUFFER_PTS(buffer))
          : GST_CLOCK_TIME_NONE;
  double time_ms = GST_CLOCK_TIME_IS_VALID(time) ? static_cast<double>(time) / 1e6 : 0;
  if (previous_ms_ && time_ms <= *previous_ms_) {
    time_ms = *previous_ms_ + (info_.fps_n ? 1000.0 * info_.fps_d / info_.fps_n : kUsualFrameMs);
  }
  previous_ms_ = time_ms;
  return time_ms;
}

// Caps hold no stride, so it is checked on each buffer. A wrong one would shear the picture.
void Stream::check_layout(GstBuffer* buffer) const {
  const size_t size = gst_buffer_get_size(buffer), row_bytes = contract().row_bytes;
  const GstVideoMeta* meta = gst_buffer_get_video_meta(buffer);
  if (!meta) {
    const size_t rows = contract().rows;
    const bool padded = size > info_.size && size % rows == 0;
    if (size >= info_.size && !padded) return;
    throw std::runtime_error("A frame has " + std::to_string(size) + " bytes, and its caps mean " +
                             std::to_string(info_.size) +
                             ". A source with another stride must state it in a GstVideoMeta.");
  }
  bool fits = meta->format == info_.finfo->format && meta->n_planes == info_.finfo->n_planes &&
              meta->width == static_cast<guint>(info_.width) &&
              meta->height == static_cast<guint>(info_.height);
  for (guint plane = 0; fits && plane < meta->n_planes; ++plane) {
    const size_t rows = meta->height >> plane, stride = static_cast<size_t>(meta->stride[plane]);
    fits = meta->stride[plane] > 0 && stride >= row_bytes && meta->offset[plane] <= size &&
           stride * (rows - 1) + row_bytes <= size - meta->offset[plane];
  }
  if (!fits) {
    throw std::runtime_error(
        "A frame's GstVideoMeta has a format, size or stride that does not fit its caps or bytes.");
  }
}

void Stream::copy(GstBuffer* buffer, uint8_t* packed) {
  const Mapped frame(info_, buffer, GST_MAP_READ);
  const size_t row_bytes = contract().row_bytes;
  for (guint plane = 0; plane < info_.finfo->n_planes; ++plane) {
    const auto* row = static_cast<const uint8_t*>(frame.data[plane]);
    const auto rows = static_cast<size_t>(info_.height >> plane);  // a second plane is 4:2:0 chroma
    const auto stride = static_cast<size_t>(frame.info.stride[plane]);
    for (size_t y = 0; y < rows; ++y, packed += row_bytes) {
      std::memcpy(packed, row + y * stride, row_bytes);
    }
  }
}

void Stream::draw(GstBuffer* buffer, const colonformer::Display& display) {
  const bool down = display.late || (display.state != COLONFORMER_STATE_CLEAR &&
                                     display.state != COLONFORMER_STATE_POLYP);
  const bool doubtful = down || display.picture != COLONFORMER_PICTURE_PRESENT;
  const colonformer_track *first = display.tracks, *last = first + display.track_count;
  // Mapping shared memory to write in it would copy the frame.
  if (!doubtful && std::none_of(first, last, [](auto& track) { return track.marked; })) return;
  Mapped frame(info_, buffer, GST_MAP_READWRITE);
  for (const colonformer_track* track = first; track != last; ++track) {
    if (track->marked) draw_marker(frame, track->box);
  }
  if (doubtful) draw_corner_mark(frame, down);
}

void Stream::announce(const Snapshot& snapshot, const std::string& cause) {
  const colonformer::Display& display = snapshot.display;
  const std::tuple news{display.state, display.picture, display.frozen};
  if (std::exchange(announced_, news) == news) return;
  properties_.state = state_name(display);
  post(gst_structure_new("colonformer", "state", G_TYPE_STRING, state_name(display), "picture",
                         G_TYPE_STRING, kPictures[display.picture], "frozen", G_TYPE_BOOLEAN,
                         display.frozen, "timestamp", G_TYPE_UINT64, snapshot.pts, nullptr));
  if (display.state == COLONFORMER_STATE_FAILED) {
    GST_ELEMENT_WARNING(owner_, LIBRARY, FAILED, ("Detection is down. %s", cause.c_str()),
                        (nullptr));
  }
}

void Stream::post(GstStructure* news) const {
  gst_element_post_message(GST_ELEMENT(owner_), gst_message_new_element(GST_OBJECT(owner_), news));
}

}  // namespace element
