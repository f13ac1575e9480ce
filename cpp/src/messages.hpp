// Failures, which api.cpp turns into a status and a message, and the log.
#pragma once

#include <colonformer/colonformer.h>

#include <locale>
#include <sstream>
#include <stdexcept>
#include <string>

namespace ctrt {

template <typename... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream stream;
  stream.imbue(std::locale::classic());
  stream.precision(3);
  (stream << ... << parts);
  return stream.str();
}

struct Failure : std::runtime_error {
  Failure(colonformer_status code, const std::string& message)
      : runtime_error(message), status(code) {}
  colonformer_status status;
};

template <typename... Parts>
[[noreturn]] void fail(colonformer_status status, const Parts&... parts) {
  throw Failure(status, text(parts...));
}

void set_log_callback(colonformer_log_callback callback, void* user) noexcept;
void log(colonformer_log_level level, const char* message) noexcept;

}  // namespace ctrt
