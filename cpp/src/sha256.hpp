#pragma once

#include <istream>
#include <string>

namespace ctrt {

// The digest of the rest of `stream`, in lower-case hexadecimal.
std::string sha256(std::istream& stream);

}  // namespace ctrt
