// The GStreamer boundary: the plugin, the element's type, negotiation, and exceptions turned into
// errors on the bus. docs/deployment.md describes the element.
#include "caps.hpp"
#include "stream.hpp"

GST_DEBUG_CATEGORY(colonformer_debug);
#define GST_CAT_DEFAULT colonformer_debug

namespace {

struct Members {
  element::Properties properties;  // its settings need the object lock
  std::unique_ptr<element::Stream> stream;
  // What the open bundle takes. Any thread may ask, so these need the object lock too.
  GstCaps* caps = nullptr;
  std::string advice;  // emptied once it has been given
};

struct GstColonformer {
  GstBaseTransform parent;
  Members* members;
};

struct GstColonformerClass {
  GstBaseTransformClass parent;
};

G_DEFINE_TYPE(GstColonformer, gst_colonformer, GST_TYPE_BASE_TRANSFORM)

Members& members(void* self) { return *static_cast<GstColonformer*>(self)->members; }
GstBaseTransformClass& base() { return *GST_BASE_TRANSFORM_CLASS(gst_colonformer_parent_class); }

class Locked {
 public:
  explicit Locked(void* self) : self_(self) { GST_OBJECT_LOCK(self_); }
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;
  ~Locked() { GST_OBJECT_UNLOCK(self_); }
  Members* operator->() const { return &members(self_); }

 private:
  void* self_;
};

gboolean start(GstBaseTransform* self) try {
  const element::Settings settings = Locked(self)->properties.settings;
  if (settings.bundle.empty()) {
    throw std::runtime_error("Give the element a folder that ctrt-export made: bundle=DIR.");
  }
  auto stream = std::make_unique<element::Stream>(self, settings, members(self).properties);
  const Locked locked(self);
  locked->advice = element::advice(stream->contract());
  locked->caps = element::bundle_caps(stream->contract());
  locked->stream = std::move(stream);
  return TRUE;
} catch (const std::exception& error) {
  GST_ELEMENT_ERROR(self, LIBRARY, INIT, ("%s", error.what()), (nullptr));
  return FALSE;
}

gboolean stop(GstBaseTransform* self) {
  // Its threads post messages, which takes the lock, so it must end outside it.
  std::unique_ptr<element::Stream> stream = std::move(Locked(self)->stream);
  stream.reset();
  const Locked locked(self);
  gst_clear_caps(&locked->caps);
  locked->properties.state = "stale";
  return TRUE;
}

GstCaps* transform_caps(GstBaseTransform* self, GstPadDirection, GstCaps* caps, GstCaps* filter) {
  const Locked locked(self);
  g_autoptr(GstCaps) taken =
      locked->caps ? gst_caps_intersect_full(caps, locked->caps, GST_CAPS_INTERSECT_FIRST)
                   : gst_caps_ref(caps);
  return filter ? gst_caps_intersect_full(filter, taken, GST_CAPS_INTERSECT_FIRST)
                : gst_caps_ref(taken);
}

// GStreamer itself would only say "not-negotiated".
void explain_refusal(GstBaseTransform* self, GstCaps* offered) {
  std::string advice;
  if (const Locked locked(self); locked->caps && !gst_caps_can_intersect(offered, locked->caps)) {
    advice.swap(locked->advice);
  }
  if (advice.empty()) return;
  g_autofree gchar* text = gst_caps_to_string(offered);
  GST_ELEMENT_WARNING(self, CORE, NEGOTIATION, ("%s", advice.c_str()), ("Offered: %s", text));
}

gboolean query(GstBaseTransform* self, GstPadDirection direction, GstQuery* query) {
  GstCaps* offered = nullptr;
  if (GST_QUERY_TYPE(query) == GST_QUERY_CAPS) gst_query_parse_caps(query, &offered);
  if (GST_QUERY_TYPE(query) == GST_QUERY_ACCEPT_CAPS) gst_query_parse_accept_caps(query, &offered);
  if (offered && direction == GST_PAD_SINK) explain_refusal(self, offered);
  return base().query(self, direction, query);
}

gboolean set_caps(GstBaseTransform* self, GstCaps* caps, GstCaps*) {
  element::Stream& stream = *members(self).stream;
  GstVideoInfo info;
  if (!gst_video_info_from_caps(&info, caps) || !element::fits(info, stream.contract())) {
    g_autofree gchar* text = gst_caps_to_string(caps);
    GST_ELEMENT_ERROR(self, CORE, NEGOTIATION, ("%s", element::advice(stream.contract()).c_str()),
                      ("Offered: %s", text));
    return FALSE;
  }
  stream.set_format(info);
  return TRUE;
}

// A sink may offer to do the cropping itself, but the model needs the frame that the caps describe.
gboolean propose_allocation(GstBaseTransform* self, GstQuery* decided, GstQuery* query) {
  const gboolean answered = base().propose_allocation(self, decided, query);
  for (guint at = 0; gst_query_find_allocation_meta(query, GST_VIDEO_CROP_META_API_TYPE, &at);) {
    gst_query_remove_nth_allocation_meta(query, at);
  }
  return answered;
}

gboolean sink_event(GstBaseTransform* self, GstEvent* event) {
  const GstEventType type = GST_EVENT_TYPE(event);
  if (type == GST_EVENT_FLUSH_STOP || type == GST_EVENT_STREAM_START) {
    if (const Locked locked(self); locked->stream) locked->stream->forget();
  }
  return base().sink_event(self, event);
}

GstFlowReturn transform_ip(GstBaseTransform* self, GstBuffer* buffer) try {
  members(self).stream->process(buffer);
  return GST_FLOW_OK;
} catch (const std::exception& error) {
  GST_ELEMENT_ERROR(self, STREAM, FORMAT, ("%s", error.what()), (nullptr));
  return GST_FLOW_ERROR;
}

void gst_colonformer_init(GstColonformer* self) { self->members = new Members; }

void gst_colonformer_class_init(GstColonformerClass* type) {
  GObjectClass* object = G_OBJECT_CLASS(type);
  object->set_property = [](GObject* self, guint id, const GValue* value, GParamSpec*) {
    Locked(self)->properties.set(id, value);
  };
  object->get_property = [](GObject* self, guint id, GValue* value, GParamSpec*) {
    Locked(self)->properties.get(id, value);
  };
  object->finalize = [](GObject* self) {
    stop(GST_BASE_TRANSFORM(self));
    delete &members(self);
    G_OBJECT_CLASS(gst_colonformer_parent_class)->finalize(self);
  };
  element::Properties::install(object);

  GstElementClass* common = GST_ELEMENT_CLASS(type);
  gst_element_class_set_static_metadata(common, "ColonFormer", "Filter/Analyzer/Video",
                                        "Finds polyps in colonoscopy video, and boxes them",
                                        "colonformer-trt");
  g_autoptr(GstCaps) caps = element::template_caps();
  for (const auto& [name, direction] : {std::pair{"sink", GST_PAD_SINK}, {"src", GST_PAD_SRC}}) {
    gst_element_class_add_pad_template(common,
                                       gst_pad_template_new(name, direction, GST_PAD_ALWAYS, caps));
  }

  GstBaseTransformClass& transform = type->parent;
  transform.start = start;
  transform.stop = stop;
  transform.transform_caps = transform_caps;
  transform.query = query;
  transform.set_caps = set_caps;
  transform.propose_allocation = propose_allocation;
  transform.sink_event = sink_event;
  transform.transform_ip = transform_ip;
}

gboolean register_element(GstPlugin* plugin) {
  GST_DEBUG_CATEGORY_INIT(colonformer_debug, "colonformer", 0, "Polyp detection");
  return gst_element_register(plugin, "colonformer", GST_RANK_NONE, gst_colonformer_get_type());
}

}  // namespace

// The licence is Apache-2.0. An older GStreamer may refuse a plugin whose licence it does not list.
GST_PLUGIN_DEFINE(GST_VERSION_MAJOR, GST_VERSION_MINOR, colonformer, "Polyp detection",
                  register_element, COLONFORMER_VERSION, GST_LICENSE_UNKNOWN, "colonformer-trt",
                  "Unknown package origin")
