// The same files as colonformer_trt/engine/library.py. A cache only saves time, so nothing here
// fails.
#pragma once

#include <string>
#include <string_view>

namespace ctrt {

std::string read_cache(const std::string& name);
void write_cache(const std::string& name, std::string_view content);

}  // namespace ctrt
