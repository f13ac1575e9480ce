#include "detector.hpp"

#include <pthread.h>
#include <sys/resource.h>

#include <chrono>
#include <cmath>

namespace element {
namespace {

constexpr std::chrono::milliseconds kWatchEvery{20};
constexpr int kNicer = 5;

// Video must win a core from the model. On Linux both settings are the thread's own, and the
// runtime's threads inherit them. If either is refused, the model only runs as an equal.
void give_way_to_video() {
  const sched_param none{};
  pthread_setschedparam(pthread_self(), SCHED_BATCH, &none);
  setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + kNicer);
}

}  // namespace

double clock_ms() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration<double, std::milli>(now).count();
}

Detector::Detector(const std::string& bundle, colonformer_backend backend,
                   const colonformer::AlarmSettings& settings, Listener listener)
    : settings_(settings), listener_(std::move(listener)), alarm_(settings) {
  std::promise<void> opened;
  std::future<void> outcome = opened.get_future();
  worker_ = std::thread(&Detector::work, this, bundle, backend, std::move(opened));
  try {
    outcome.get();
    watchdog_ = std::thread(&Detector::watch, this);
  } catch (...) {
    stop();
    throw;
  }
}

Detector::~Detector() { stop(); }

void Detector::restart(bool live) {
  colonformer::AlarmSettings settings = settings_;
  if (!live) settings.stale_ms = INFINITY;
  const std::lock_guard lock(mutex_);
  alarm_ = colonformer::Alarm(settings);
  judged_ = {0, UINT64_MAX, ++epoch_};
  live_ = live;
}

uint8_t* Detector::free_buffer() {
  const std::lock_guard lock(mutex_);
  return job_ ? nullptr : buffer_;
}

void Detector::submit(double time_ms, uint64_t pts) {
  {
    const std::lock_guard lock(mutex_);
    job_ = {time_ms, pts, epoch_};
  }
  job_changed_.notify_all();
}

void Detector::wait_until_free() {
  std::unique_lock lock(mutex_);
  job_changed_.wait(lock, [&] { return !job_; });
}

Snapshot Detector::snapshot() {
  const std::lock_guard lock(mutex_);
  const double now_ms = live_ ? clock_ms() : judged_.time_ms;
  return {alarm_.read(now_ms), now_ms, judged_.pts};
}

// The model is opened here, so that the runtime's threads take this one's priority.
void Detector::work(const std::string& bundle, colonformer_backend backend,
                    std::promise<void> opened) {
  pthread_setname_np(pthread_self(), "colonformer");
  give_way_to_video();
  std::optional<colonformer::Segmenter> model;
  try {
    contract_ = &model.emplace(bundle, backend).contract();
    buffer_ = model->new_frame_buffer();
  } catch (const std::exception&) {
    return opened.set_exception(std::current_exception());
  }
  opened.set_value();
  std::unique_lock lock(mutex_);
  while (true) {
    job_changed_.wait(lock, [&] { return job_ || stopping_; });
    if (stopping_) return;
    const Job job = *job_;
    lock.unlock();
    judge(*model, job);
    report();
    lock.lock();
    job_.reset();
    job_changed_.notify_all();
  }
}

void Detector::judge(colonformer::Segmenter& model, const Job& job) {
  const colonformer_plane pixels{buffer_, contract_->rows * contract_->row_bytes,
                                 contract_->row_bytes};
  const colonformer::Frame frame{
      contract_->width, contract_->height, contract_->pixel_format, pixels, {}};
  colonformer::Findings findings;
  const bool failed = colonformer_segment(model.get(), &frame, nullptr, 1) ||
                      colonformer_read_findings(model.get(), 0, &findings);
  const std::lock_guard lock(mutex_);
  if (job.epoch != epoch_) return;
  judged_ = job;
  if (colonformer_alarm_follow(alarm_.get(), job.time_ms, failed ? nullptr : &findings) || failed) {
    cause_ = colonformer_last_error();
  }
}

// Neither a source that stops nor a model that hangs can keep this thread from saying so.
void Detector::watch() {
  std::unique_lock lock(mutex_);
  while (!stop_asked_.wait_for(lock, kWatchEvery, [&] { return stopping_; })) {
    if (!live_) continue;
    lock.unlock();
    report();
    lock.lock();
  }
}

void Detector::report() {
  const std::lock_guard in_order(reporting_);
  const Snapshot now = snapshot();
  std::unique_lock lock(mutex_);
  const std::string cause = now.display.state == COLONFORMER_STATE_FAILED ? cause_ : "";
  lock.unlock();
  listener_(now, cause);
}

void Detector::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  job_changed_.notify_all();
  stop_asked_.notify_all();
  if (watchdog_.joinable()) watchdog_.join();
  worker_.join();
}

}  // namespace element
