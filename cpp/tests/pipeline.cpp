// Runs a pipeline as gst-launch-1.0 does, but with the sanitizers' runtime, and prints a line of
// JSON for each message on the bus and for each frame that leaves a colonformer element.
// Usage: colonformer-pipeline PIPELINE [ACTION]
//   restart   start and stop it 12 times, in mid-stream
//   seek      at its end, play it again
//   hang      at the first polyp, block the element's threads until the stream ends
#include <gst/video/video.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <mutex>
#include <string>

namespace {

std::string action;
std::atomic<int> frames{0};
std::atomic<bool> ended{false};

void print(const std::string& line) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  std::puts(line.c_str());
  std::fflush(stdout);
}

std::string quoted(const char* text) {
  std::string json = "\"";
  for (; *text; ++text) {
    if (*text == '"' || *text == '\\') json += '\\';
    json += *text == '\n' ? ' ' : *text;
  }
  return json + '"';
}

std::string fields(const GstStructure* structure) {
  std::string json;
  for (guint index = 0; index < static_cast<guint>(gst_structure_n_fields(structure)); ++index) {
    const char* name = gst_structure_nth_field_name(structure, index);
    const GValue* value = gst_structure_get_value(structure, name);
    g_autofree gchar* plain = gst_value_serialize(value);
    json += ", " + quoted(name) + ": " +
            (G_VALUE_HOLDS_STRING(value) ? quoted(g_value_get_string(value)) : plain);
  }
  return json;
}

std::string opening(const char* kind, GstObject* source) {
  return "{\"kind\": " + quoted(kind) + ", \"from\": " + quoted(GST_OBJECT_NAME(source));
}

GstPadProbeReturn print_frame(GstPad* pad, GstPadProbeInfo* info, void*) {
  std::string markers;
  void* place = nullptr;
  while (GstMeta* found = gst_buffer_iterate_meta_filtered(
             GST_PAD_PROBE_INFO_BUFFER(info), &place, GST_VIDEO_REGION_OF_INTEREST_META_API_TYPE)) {
    auto* meta = reinterpret_cast<GstVideoRegionOfInterestMeta*>(found);
    g_autofree gchar* marker = g_strdup_printf(
        "{\"type\": \"%s\", \"id\": %d, \"box\": [%u, %u, %u, %u]%s}",
        g_quark_to_string(meta->roi_type), meta->id, meta->x, meta->y, meta->w, meta->h,
        fields(gst_video_region_of_interest_meta_get_param(meta, "detection")).c_str());
    markers += (markers.empty() ? "" : ", ") + std::string(marker);
  }
  print(opening("frame", GST_OBJECT_PARENT(pad)) + ", \"markers\": [" + markers + "]}");
  ++frames;
  return GST_PAD_PROBE_OK;
}

GstBusSyncReply print_message(GstBus*, GstMessage* message, void*) {
  if (message->type == GST_MESSAGE_EOS) ended = true;
  if (message->type == GST_MESSAGE_ELEMENT) {
    const GstStructure* news = gst_message_get_structure(message);
    if (!g_str_has_prefix(gst_structure_get_name(news), "colonformer")) return GST_BUS_PASS;
    // A program may call back into the element from here.
    g_autofree gchar* state = nullptr;
    g_object_get(message->src, "state", &state, nullptr);
    print(opening(gst_structure_get_name(news), message->src) + fields(news) +
          ", \"property\": " + quoted(state) + "}");
    while (action == "hang" && g_str_equal(state, "polyp") && !ended) g_usleep(1000);
  } else if (message->type == GST_MESSAGE_ERROR || message->type == GST_MESSAGE_WARNING) {
    g_autoptr(GError) error = nullptr;
    const auto parse =
        message->type == GST_MESSAGE_ERROR ? gst_message_parse_error : gst_message_parse_warning;
    parse(message, &error, nullptr);
    print(opening(GST_MESSAGE_TYPE_NAME(message), message->src) +
          ", \"text\": " + quoted(error->message) + "}");
  }
  return GST_BUS_PASS;
}

void watch_frames(const GValue* item, void*) {
  GstElement* element = GST_ELEMENT(g_value_get_object(item));
  g_autoptr(GstPad) pad = gst_element_get_static_pad(element, "src");
  gst_pad_add_probe(pad, GST_PAD_PROBE_TYPE_BUFFER, print_frame, nullptr, nullptr);
}

// Until the end, or until `count` frames have passed. False after an error.
bool play(GstElement* pipeline, int count = G_MAXINT) {
  frames = 0;
  if (!gst_element_set_state(pipeline, GST_STATE_PLAYING)) return false;
  while (frames < count) {
    g_autoptr(GstMessage) last =
        gst_bus_timed_pop_filtered(GST_ELEMENT_BUS(pipeline), GST_MSECOND,
                                   GstMessageType(GST_MESSAGE_EOS | GST_MESSAGE_ERROR));
    if (last) return last->type == GST_MESSAGE_EOS;
  }
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  alarm(600);  // a deadlock must end the test
  gst_init(nullptr, nullptr);
  action = argc > 2 ? argv[2] : "";
  g_autoptr(GError) error = nullptr;
  GstElement* pipeline = gst_parse_launch(argc > 1 ? argv[1] : "", &error);
  if (error) {
    std::fprintf(stderr, "%s\n", error->message);
    return 2;
  }
  gst_bus_set_sync_handler(GST_ELEMENT_BUS(pipeline), print_message, nullptr, nullptr);
  GstIterator* ours = gst_bin_iterate_all_by_element_factory_name(GST_BIN(pipeline), "colonformer");
  gst_iterator_foreach(ours, watch_frames, nullptr);
  gst_iterator_free(ours);

  bool fine = true;
  if (action == "restart") {
    const GstState rests[] = {GST_STATE_NULL, GST_STATE_READY, GST_STATE_PAUSED};
    for (int round = 0; fine && round < 12; ++round) {
      fine = play(pipeline, round) && gst_element_set_state(pipeline, rests[round % 3]);
    }
  } else {
    fine = play(pipeline);
  }
  if (fine && action == "seek") {
    fine = gst_element_seek_simple(pipeline, GST_FORMAT_TIME, GST_SEEK_FLAG_FLUSH, 0) &&
           play(pipeline);
  }
  ended = true;
  gst_element_set_state(pipeline, GST_STATE_NULL);
  gst_object_unref(pipeline);
  gst_deinit();
  return fine ? 0 : 1;
}
