// The element's properties.
#pragma once

#include <colonformer/colonformer.h>
#include <gst/gst.h>

#include <atomic>
#include <string>

namespace element {

enum Mode { kAuto, kLive, kEveryFrame };

// Read when the element starts.
struct Settings {
  std::string bundle;
  colonformer_backend backend = COLONFORMER_BACKEND_AUTO;
  Mode mode = kAuto;
  colonformer_alarm_settings alarm = COLONFORMER_ALARM_DEFAULTS;
};

struct Properties {
  static void install(GObjectClass* type);
  void set(guint id, const GValue* value);
  void get(guint id, GValue* value) const;

  Settings settings;
  std::atomic<bool> draw{true};
  std::atomic<const char*> state{"stale"};
};

}  // namespace element
