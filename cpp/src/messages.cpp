#include "messages.hpp"

#include <cstdio>
#include <mutex>

namespace ctrt {
namespace {

std::mutex log_mutex;
colonformer_log_callback log_callback = nullptr;
void* log_user = nullptr;

}  // namespace

void set_log_callback(colonformer_log_callback callback, void* user) noexcept {
  const std::lock_guard lock(log_mutex);
  log_callback = callback;
  log_user = user;
}

void log(colonformer_log_level level, const char* message) noexcept {
  const std::lock_guard lock(log_mutex);
  if (log_callback) {
    log_callback(level, message, log_user);
  } else if (level != COLONFORMER_LOG_INFO) {
    std::fprintf(stderr, "colonformer: %s\n", message);
  }
}

}  // namespace ctrt
