#include "sha256.hpp"

#include <openssl/evp.h>

#include <array>
#include <memory>
#include <vector>

#include "messages.hpp"

namespace ctrt {

std::string sha256(std::istream& stream) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> state(EVP_MD_CTX_new(),
                                                                      EVP_MD_CTX_free);
  bool ok = state && EVP_DigestInit_ex(state.get(), EVP_sha256(), nullptr);
  std::vector<char> block(1 << 20);
  while (ok && stream) {
    stream.read(block.data(), static_cast<std::streamsize>(block.size()));
    ok = EVP_DigestUpdate(state.get(), block.data(), static_cast<size_t>(stream.gcount()));
  }
  std::array<unsigned char, 32> digest{};
  if (!ok || !EVP_DigestFinal_ex(state.get(), digest.data(), nullptr)) {
    fail(COLONFORMER_ERROR_RUNTIME, "OpenSSL could not compute SHA-256. Check its configuration.");
  }
  constexpr const char* digits = "0123456789abcdef";
  std::string hex;
  for (const unsigned char byte : digest) hex += {digits[byte / 16], digits[byte % 16]};
  return hex;
}

}  // namespace ctrt
