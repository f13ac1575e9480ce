// A model and its alarm on threads of their own, so that video never has to wait for them.
#pragma once

#include <colonformer/colonformer.hpp>
#include <condition_variable>
#include <functional>
#include <future>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

namespace element {

struct Snapshot {
  colonformer::Display display;
  double now_ms;
  uint64_t pts;  // of the latest frame that was judged
};

// The monotonic clock that live frames are timed by.
double clock_ms();

class Detector {
 public:
  // Called one at a time, after each result and also while none comes. `cause` is that of a
  // failure.
  using Listener = std::function<void(const Snapshot& snapshot, const std::string& cause)>;

  // Throws if the bundle does not open.
  Detector(const std::string& bundle, colonformer_backend backend,
           const colonformer::AlarmSettings& settings, Listener listener);
  ~Detector();

  const colonformer::Contract& contract() const { return *contract_; }

  // Forgets the tracks, and any frame in the model. Unless `live`, time is that of the frames, so
  // no result is ever late.
  void restart(bool live);
  // Where to copy the next frame, with no padding. Null while the model is busy.
  uint8_t* free_buffer();
  void submit(double time_ms, uint64_t pts);
  void wait_until_free();
  Snapshot snapshot();

 private:
  struct Job {
    double time_ms;
    uint64_t pts, epoch;
  };

  void work(const std::string& bundle, colonformer_backend backend, std::promise<void> opened);
  void judge(colonformer::Segmenter& model, const Job& job);
  void watch();
  void report();
  void stop();

  const colonformer::AlarmSettings settings_;
  const Listener listener_;
  const colonformer::Contract* contract_ = nullptr;
  uint8_t* buffer_ = nullptr;

  std::mutex reporting_;  // keeps reports in order. The video's thread never takes it
  std::mutex mutex_;      // for what follows; never held while the model or the listener runs
  std::condition_variable job_changed_, stop_asked_;
  colonformer::Alarm alarm_;
  std::optional<Job> job_;
  Job judged_{0, UINT64_MAX, 0};
  std::string cause_;
  uint64_t epoch_ = 0;  // counts restarts
  bool live_ = true, stopping_ = false;

  std::thread worker_, watchdog_;
};

}  // namespace element
