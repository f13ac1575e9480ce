// C++17 owners for a model and an alarm. colonformer.h has the rules; here, failures are
// exceptions.
//
//   colonformer::Segmenter segmenter("bundles/L-fp16-1920x1080-uyvy");
//   auto [score, area] = segmenter.segment(frame, mask);
#ifndef COLONFORMER_COLONFORMER_HPP
#define COLONFORMER_COLONFORMER_HPP

#include <colonformer/colonformer.h>

#include <filesystem>
#include <memory>
#include <stdexcept>

namespace colonformer {

using AlarmSettings = colonformer_alarm_settings;
using Contract = colonformer_contract;
using Display = colonformer_display;
using Findings = colonformer_findings;
using Frame = colonformer_frame;
using Mask = colonformer_mask;
using Result = colonformer_result;

class Error : public std::runtime_error {
 public:
  Error(colonformer_status status, const char* message) : runtime_error(message), status_(status) {}
  colonformer_status status() const noexcept { return status_; }

 private:
  colonformer_status status_;
};

namespace detail {
inline void check(colonformer_status status) {
  if (status != COLONFORMER_OK) throw Error(status, colonformer_last_error());
}
}  // namespace detail

class Segmenter {
 public:
  explicit Segmenter(const std::filesystem::path& bundle,
                     colonformer_backend backend = COLONFORMER_BACKEND_AUTO) {
    colonformer_model* model = nullptr;
    detail::check(colonformer_open(bundle.c_str(), backend, &model));
    model_.reset(model);
  }

  const Contract& contract() const {
    const Contract* found = nullptr;
    detail::check(colonformer_get_contract(get(), &found));
    return *found;
  }

  uint8_t* new_frame_buffer() {
    uint8_t* pixels = nullptr;
    detail::check(colonformer_new_frame_buffer(get(), &pixels));
    return pixels;
  }

  Result segment(const Frame& frame) {
    segment(&frame, nullptr, 1);
    return result();
  }

  Result segment(const Frame& frame, const Mask& mask) {
    segment(&frame, &mask, 1);
    return result();
  }

  void segment(const Frame* frames, const Mask* masks, size_t count) {
    detail::check(colonformer_segment(get(), frames, masks, count));
  }

  void enqueue(const Frame& frame, const Mask& mask, void* stream) {
    enqueue(&frame, &mask, 1, stream);
  }

  void enqueue(const Frame* frames, const Mask* masks, size_t count, void* stream) {
    detail::check(colonformer_enqueue(get(), frames, masks, count, stream));
  }

  Result result(size_t index = 0) {
    Result found{};
    detail::check(colonformer_read_result(get(), index, &found));
    return found;
  }

  Findings findings(size_t index = 0) {
    Findings found;
    detail::check(colonformer_read_findings(get(), index, &found));
    return found;
  }

  void read_logits(float* logits, size_t count, size_t index = 0) {
    detail::check(colonformer_read_logits(get(), index, logits, count));
  }

  colonformer_model* get() const noexcept { return model_.get(); }

 private:
  struct Close {
    void operator()(colonformer_model* model) const noexcept { colonformer_close(model); }
  };

  std::unique_ptr<colonformer_model, Close> model_;
};

class Alarm {
 public:
  explicit Alarm(const AlarmSettings& settings = COLONFORMER_ALARM_DEFAULTS) {
    colonformer_alarm* alarm = nullptr;
    detail::check(colonformer_alarm_open(&settings, &alarm));
    alarm_.reset(alarm);
  }

  void follow(double time_ms, const Findings& findings) {
    detail::check(colonformer_alarm_follow(get(), time_ms, &findings));
  }

  void fail(double time_ms) { detail::check(colonformer_alarm_follow(get(), time_ms, nullptr)); }

  Display read(double now_ms) {
    Display display;
    detail::check(colonformer_alarm_read(get(), now_ms, &display));
    return display;
  }

  colonformer_alarm* get() const noexcept { return alarm_.get(); }

 private:
  struct Close {
    void operator()(colonformer_alarm* alarm) const noexcept { colonformer_alarm_close(alarm); }
  };

  std::unique_ptr<colonformer_alarm, Close> alarm_;
};

}  // namespace colonformer

#endif
