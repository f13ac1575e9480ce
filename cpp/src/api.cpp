// The C boundary: null checks, the threading rule, and exceptions turned into statuses.
#include <colonformer/colonformer.h>
#include <cxxabi.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <limits>

#include "alarm.hpp"
#include "messages.hpp"
#include "model.hpp"

struct colonformer_model : ctrt::Model {
  using Model::Model;
  std::atomic<bool> busy{false};
  const pid_t process = getpid();
};

struct colonformer_alarm : ctrt::Alarm {
  using Alarm::Alarm;
  std::atomic<bool> busy{false};
};

namespace {

thread_local char last_error[2048];

colonformer_status remember(colonformer_status status, const char* message) {
  std::snprintf(last_error, sizeof last_error, "%s", message);
  return status;
}

template <typename Work>
colonformer_status guarded(const Work& work) {
  try {
    work();
    return COLONFORMER_OK;
  } catch (const ctrt::Failure& failure) {
    return remember(failure.status, failure.what());
  } catch (const std::bad_alloc&) {
    return remember(COLONFORMER_ERROR_RUNTIME, "The host is out of memory.");
  } catch (const std::exception& error) {
    return remember(COLONFORMER_ERROR_RUNTIME, error.what());
  } catch (const abi::__forced_unwind&) {
    throw;  // pthread_cancel: glibc aborts the process if this is stopped
  } catch (...) {
    return remember(COLONFORMER_ERROR_RUNTIME, "The backend threw an unknown exception.");
  }
}

void require(const void* pointer, const char* name) {
  if (!pointer) ctrt::fail(COLONFORMER_ERROR_ARGUMENT, "`", name, "` is a null pointer.");
}

const char* name_of(const colonformer_model*) { return "model"; }
const char* name_of(const colonformer_alarm*) { return "alarm"; }

// Sole use of a model or an alarm for the length of one call.
template <typename Handle>
class Turn {
 public:
  explicit Turn(Handle* handle) : handle_(handle) {
    require(handle, name_of(handle));
    if (handle->busy.exchange(true)) {
      ctrt::fail(COLONFORMER_ERROR_ARGUMENT, "Another thread is using this ", name_of(handle),
                 ". Take turns, or open one for each thread.");
    }
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { handle_->busy = false; }

  Handle* operator->() const { return handle_; }

 private:
  Handle* handle_;
};

}  // namespace

colonformer_status colonformer_open(const char* folder, colonformer_backend backend,
                                    colonformer_model** model) {
  return guarded([&] {
    require(model, "model");
    *model = nullptr;
    require(folder, "folder");
    *model = new colonformer_model(ctrt::Bundle::open(folder), backend);
  });
}

void colonformer_close(colonformer_model* model) {
  if (model && model->process == getpid()) delete model;
}

colonformer_status colonformer_get_contract(const colonformer_model* model,
                                            const colonformer_contract** contract) {
  return guarded([&] {
    require(contract, "contract");
    *contract = nullptr;
    require(model, "model");
    *contract = &model->contract();
  });
}

colonformer_status colonformer_new_frame_buffer(colonformer_model* model, uint8_t** pixels) {
  return guarded([&] {
    require(pixels, "pixels");
    *pixels = nullptr;
    *pixels = Turn(model)->new_frame_buffer();
  });
}

colonformer_status colonformer_segment(colonformer_model* model, const colonformer_frame* frames,
                                       const colonformer_mask* masks, size_t count) {
  return guarded([&] { Turn(model)->segment(frames, masks, count); });
}

colonformer_status colonformer_enqueue(colonformer_model* model, const colonformer_frame* frames,
                                       const colonformer_mask* masks, size_t count, void* stream) {
  return guarded([&] { Turn(model)->enqueue(frames, masks, count, stream); });
}

colonformer_status colonformer_read_result(colonformer_model* model, size_t index,
                                           colonformer_result* result) {
  return guarded([&] {
    require(result, "result");
    *result = {std::numeric_limits<float>::quiet_NaN(), -1};  // a failure is not "no polyp"
    *result = Turn(model)->result(index);
  });
}

colonformer_status colonformer_read_logits(colonformer_model* model, size_t index, float* logits,
                                           size_t count) {
  return guarded([&] {
    require(logits, "logits");
    Turn(model)->read_logits(index, logits, count);
  });
}

colonformer_status colonformer_read_findings(colonformer_model* model, size_t index,
                                             colonformer_findings* findings) {
  return guarded([&] {
    require(findings, "findings");
    *findings = {};
    findings->region_count = -1;  // a failure is not "no polyp"
    Turn(model)->read_findings(index, *findings);
  });
}

colonformer_status colonformer_alarm_open(const colonformer_alarm_settings* settings,
                                          colonformer_alarm** alarm) {
  return guarded([&] {
    require(alarm, "alarm");
    *alarm = nullptr;
    const colonformer_alarm_settings defaults = COLONFORMER_ALARM_DEFAULTS;
    *alarm = new colonformer_alarm(settings ? *settings : defaults);
  });
}

void colonformer_alarm_close(colonformer_alarm* alarm) { delete alarm; }

colonformer_status colonformer_alarm_follow(colonformer_alarm* alarm, double time_ms,
                                            const colonformer_findings* findings) {
  return guarded([&] { Turn(alarm)->follow(time_ms, findings); });
}

colonformer_status colonformer_alarm_read(colonformer_alarm* alarm, double now_ms,
                                          colonformer_display* display) {
  return guarded([&] {
    require(display, "display");
    *display = {};
    Turn(alarm)->read(now_ms, *display);
  });
}

const char* colonformer_state_name(colonformer_state state) {
  switch (state) {
    case COLONFORMER_STATE_CLEAR:
      return "clear";
    case COLONFORMER_STATE_POLYP:
      return "polyp";
    case COLONFORMER_STATE_STALE:
      return "stale";
    case COLONFORMER_STATE_NO_PICTURE:
      return "no_picture";
    default:
      return "failed";
  }
}

const char* colonformer_last_error(void) { return last_error; }

void colonformer_set_log_callback(colonformer_log_callback callback, void* user) {
  ctrt::set_log_callback(callback, user);
}

int colonformer_has_backend(colonformer_backend backend) { return ctrt::has_backend(backend); }

const char* colonformer_version(void) { return COLONFORMER_VERSION; }
