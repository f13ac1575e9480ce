// Plays 1080p UYVY frames through the element at 60 a second, as a capture card with four buffers
// would, and measures each as it leaves. benchmarks/time_element.py runs it.
// Usage: colonformer-live BUNDLE SECONDS < FRAMES.raw. The frames are of 30 a second, and are shown
// forwards and backwards. It prints a line of JSON for each frame that comes out.
#include <gst/app/gstappsrc.h>
#include <gst/video/video.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;
using Bytes = std::vector<uint8_t>;

constexpr int kWidth = 1920, kHeight = 1080, kRate = 60, kBuffers = 4;
constexpr size_t kRow = 2 * kWidth, kSize = kRow * kHeight;

struct Marker {
  int x, y, width, height;
  double confidence, age_ms;

  // Whether a pixel lies within `margin` of the box.
  bool reaches(int column, int row, int margin) const {
    return column >= x - margin && column < x + width + margin && row >= y - margin &&
           row < y + height + margin;
  }
};

std::vector<Bytes> clip;
std::vector<std::string> lines;
Clock::time_point entered;

const Bytes& original(uint64_t number) {
  const size_t place = number / 2 % (2 * clip.size());
  return clip[std::min(place, 2 * clip.size() - 1 - place)];
}

std::vector<Marker> markers_of(GstBuffer* buffer) {
  std::vector<Marker> markers;
  void* place = nullptr;
  while (GstMeta* found = gst_buffer_iterate_meta_filtered(
             buffer, &place, GST_VIDEO_REGION_OF_INTEREST_META_API_TYPE)) {
    auto* meta = reinterpret_cast<GstVideoRegionOfInterestMeta*>(found);
    Marker marker{int(meta->x), int(meta->y), int(meta->w), int(meta->h), 0, 0};
    gst_structure_get(gst_video_region_of_interest_meta_get_param(meta, "detection"), "confidence",
                      G_TYPE_DOUBLE, &marker.confidence, "age-ms", G_TYPE_DOUBLE, &marker.age_ms,
                      nullptr);
    markers.push_back(marker);
  }
  return markers;
}

struct Changes {
  int corner = 0, stray = 0;
};

// Counts pairs of pixels that changed and are not on a marker's line. A line is 4 pixels wide, and
// lies outside its box except at the frame's edge.
Changes compare(const uint8_t* shown, const Bytes& captured, const std::vector<Marker>& markers) {
  constexpr size_t kChunk = 256;  // a row is 15 of these
  Changes changes;
  for (size_t chunk = 0; chunk < kSize; chunk += kChunk) {
    if (!std::memcmp(shown + chunk, &captured[chunk], kChunk)) continue;
    for (size_t at = chunk; at < chunk + kChunk; at += 4) {
      const int x = int(at % kRow / 2), y = int(at / kRow);
      const auto on_line = [&](const Marker& marker) {
        return marker.reaches(x, y, 5) && !marker.reaches(x, y, -4);
      };
      if (!std::memcmp(shown + at, &captured[at], 4)) continue;
      if (std::any_of(markers.begin(), markers.end(), on_line)) continue;
      ++(std::min(x, y) >= 16 && std::max(x, y) < 64 ? changes.corner : changes.stray);
    }
  }
  return changes;
}

GstPadProbeReturn on_entering(GstPad*, GstPadProbeInfo*, void*) {
  entered = Clock::now();
  return GST_PAD_PROBE_OK;
}

GstPadProbeReturn on_leaving(GstPad*, GstPadProbeInfo* info, void*) {
  const std::chrono::duration<double, std::milli> delay = Clock::now() - entered;
  GstBuffer* buffer = GST_PAD_PROBE_INFO_BUFFER(info);
  const std::vector<Marker> markers = markers_of(buffer);
  GstMapInfo map;
  if (!gst_buffer_map(buffer, &map, GST_MAP_READ)) return GST_PAD_PROBE_DROP;
  const Changes changes = compare(map.data, original(buffer->offset), markers);
  gst_buffer_unmap(buffer, &map);
  std::string ages;
  for (const Marker& marker : markers) {
    ages += (ages.empty() ? "[" : ", [") + std::to_string(marker.age_ms + delay.count()) + ", " +
            std::to_string(marker.confidence) + "]";
  }
  lines.push_back("{\"delay_ms\": " + std::to_string(delay.count()) + ", \"corner\": " +
                  std::to_string(changes.corner) + ", \"stray\": " + std::to_string(changes.stray) +
                  ", \"markers\": [" + ages + "]}");
  return GST_PAD_PROBE_OK;
}

// A frame that finds no free buffer is dropped.
void capture(GstElement* source, GstCaps* caps, uint64_t count) {
  g_autoptr(GstBufferPool) pool = gst_buffer_pool_new();
  GstStructure* config = gst_buffer_pool_get_config(pool);
  gst_buffer_pool_config_set_params(config, caps, kSize, kBuffers, kBuffers);
  gst_buffer_pool_set_config(pool, config);
  gst_buffer_pool_set_active(pool, TRUE);
  GstBufferPoolAcquireParams at_once{};
  at_once.flags = GST_BUFFER_POOL_ACQUIRE_FLAG_DONTWAIT;
  GstFlowReturn flow = GST_FLOW_OK;
  const Clock::time_point start = Clock::now();
  for (uint64_t number = 0; number < count && flow == GST_FLOW_OK; ++number) {
    const GstClockTime due = number * GST_SECOND / kRate;
    std::this_thread::sleep_until(start + std::chrono::nanoseconds(due));
    GstBuffer* buffer = nullptr;
    if (gst_buffer_pool_acquire_buffer(pool, &buffer, &at_once) != GST_FLOW_OK) continue;
    gst_buffer_fill(buffer, 0, original(number).data(), kSize);
    buffer->pts = due;
    buffer->offset = number;
    flow = gst_app_src_push_buffer(GST_APP_SRC(source), buffer);
  }
  gst_app_src_end_of_stream(GST_APP_SRC(source));
  gst_buffer_pool_set_active(pool, FALSE);
}

void measure(const char* bundle, double seconds) {
  for (Bytes frame(kSize); std::fread(frame.data(), kSize, 1, stdin);) clip.push_back(frame);
  if (clip.empty()) throw std::runtime_error("No frame came on standard input.");
  g_autoptr(GError) error = nullptr;
  g_autoptr(GstElement) pipeline = gst_parse_launch(
      "appsrc name=card is-live=true format=time ! colonformer name=ours ! fakesink sync=false "
      "enable-last-sample=false",
      &error);
  if (error) throw std::runtime_error(error->message);
  g_autoptr(GstElement) card = gst_bin_get_by_name(GST_BIN(pipeline), "card");
  g_autoptr(GstElement) ours = gst_bin_get_by_name(GST_BIN(pipeline), "ours");
  g_autoptr(GstCaps) caps = gst_caps_from_string(
      "video/x-raw,format=UYVY,width=1920,height=1080,framerate=60/1,colorimetry=bt709,"
      "interlace-mode=progressive");
  g_object_set(card, "caps", caps, nullptr);
  g_object_set(ours, "bundle", bundle, nullptr);
  g_autoptr(GstPad) in = gst_element_get_static_pad(ours, "sink");
  g_autoptr(GstPad) out = gst_element_get_static_pad(ours, "src");
  gst_pad_add_probe(in, GST_PAD_PROBE_TYPE_BUFFER, on_entering, nullptr, nullptr);
  gst_pad_add_probe(out, GST_PAD_PROBE_TYPE_BUFFER, on_leaving, nullptr, nullptr);

  if (gst_element_set_state(pipeline, GST_STATE_PLAYING)) {
    capture(card, caps, static_cast<uint64_t>(seconds * kRate));
  }
  g_autoptr(GstMessage) last = gst_bus_timed_pop_filtered(
      GST_ELEMENT_BUS(pipeline), GST_CLOCK_TIME_NONE,
      GstMessageType(GST_MESSAGE_EOS | GST_MESSAGE_ERROR | GST_MESSAGE_WARNING));
  gst_element_set_state(pipeline, GST_STATE_NULL);
  if (last->type == GST_MESSAGE_WARNING) gst_message_parse_warning(last, &error, nullptr);
  if (last->type == GST_MESSAGE_ERROR) gst_message_parse_error(last, &error, nullptr);
  if (error) throw std::runtime_error(error->message);
  for (const std::string& line : lines) std::puts(line.c_str());
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("Usage: colonformer-live BUNDLE SECONDS < FRAMES.raw");
  gst_init(nullptr, nullptr);
  measure(argv[1], std::stod(argv[2]));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
