#include "properties.hpp"

#include <iterator>

namespace element {
namespace {

enum Id : guint { kBundle = 1, kBackend, kMode, kDraw, kState, kFirstNumber };

struct Number {
  const char* name;
  double colonformer_alarm_settings::* field;
  double most;
  const char* meaning;
};
constexpr Number kNumbers[] = {
    {"on", &colonformer_alarm_settings::on, 1, "The least score that raises the alarm"},
    {"off", &colonformer_alarm_settings::off, 1, "The least score that keeps it up"},
    {"min-area", &colonformer_alarm_settings::min_area, 1,
     "The least share of the view that a polyp must cover"},
    {"on-ms", &colonformer_alarm_settings::on_ms, G_MAXDOUBLE,
     "How long every frame must show the same polyp before the alarm rises"},
    {"off-ms", &colonformer_alarm_settings::off_ms, G_MAXDOUBLE,
     "How long no frame may show it before its track ends"},
    {"stale-ms", &colonformer_alarm_settings::stale_ms, G_MAXDOUBLE,
     "The age at which a live result no longer describes the scene"},
};

constexpr GEnumValue kBackends[] = {
    {COLONFORMER_BACKEND_AUTO, "TensorRT if there is an engine and a GPU, else the CPU", "auto"},
    {COLONFORMER_BACKEND_TENSORRT, "TensorRT", "tensorrt"},
    {COLONFORMER_BACKEND_ONNXRUNTIME, "ONNX Runtime, on the CPU", "onnxruntime"},
    {}};
constexpr GEnumValue kModes[] = {
    {kAuto, "Live, unless the source says that it is not", "auto"},
    {kLive, "Frames pass at once, with the newest markers", "live"},
    {kEveryFrame, "Each frame waits for its own result", "every-frame"},
    {}};

}  // namespace

void Properties::install(GObjectClass* type) {
  const auto at_start = GParamFlags(G_PARAM_READWRITE | GST_PARAM_MUTABLE_READY);
  const auto any_time = GParamFlags(G_PARAM_READWRITE | GST_PARAM_MUTABLE_PLAYING);
  const auto add = [&](guint id, GParamSpec* spec) {
    g_object_class_install_property(type, id, spec);
  };
  const Settings defaults;
  add(kBundle,
      g_param_spec_string("bundle", nullptr, "The folder that ctrt-export made", "", at_start));
  add(kBackend, g_param_spec_enum("backend", nullptr, "What runs the model",
                                  g_enum_register_static("GstColonformerBackend", kBackends),
                                  defaults.backend, at_start));
  add(kMode, g_param_spec_enum("mode", nullptr, "Whether video waits for the model",
                               g_enum_register_static("GstColonformerMode", kModes), defaults.mode,
                               at_start));
  add(kDraw, g_param_spec_boolean("draw", nullptr, "Draw the markers and the corner mark", TRUE,
                                  any_time));
  add(kState, g_param_spec_string("state", nullptr, "The state that was last posted on the bus",
                                  "stale", G_PARAM_READABLE));
  guint id = kFirstNumber;
  for (const auto& [name, field, most, meaning] : kNumbers) {
    add(id++,
        g_param_spec_double(name, nullptr, meaning, 0, most, defaults.alarm.*field, at_start));
  }
}

void Properties::set(guint id, const GValue* value) {
  if (id == kBundle) {
    const char* folder = g_value_get_string(value);
    settings.bundle = folder ? folder : "";
  } else if (id == kBackend) {
    settings.backend = g_value_get_enum(value);
  } else if (id == kMode) {
    settings.mode = static_cast<Mode>(g_value_get_enum(value));
  } else if (id == kDraw) {
    draw = g_value_get_boolean(value);
  } else if (id - kFirstNumber < std::size(kNumbers)) {
    settings.alarm.*kNumbers[id - kFirstNumber].field = g_value_get_double(value);
  }
}

void Properties::get(guint id, GValue* value) const {
  if (id == kBundle) {
    g_value_set_string(value, settings.bundle.c_str());
  } else if (id == kBackend) {
    g_value_set_enum(value, settings.backend);
  } else if (id == kMode) {
    g_value_set_enum(value, settings.mode);
  } else if (id == kDraw) {
    g_value_set_boolean(value, draw);
  } else if (id == kState) {
    g_value_set_string(value, state);
  } else if (id - kFirstNumber < std::size(kNumbers)) {
    g_value_set_double(value, settings.alarm.*kNumbers[id - kFirstNumber].field);
  }
}

}  // namespace element
