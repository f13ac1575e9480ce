// The sample that tests/cpp names in the environment: a bundle, frames, and Python's results.
#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <colonformer/colonformer.hpp>
#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

using Bytes = std::vector<uint8_t>;

inline std::string setting(const char* name) {
  const char* value = std::getenv(name);
  if (!value) throw std::runtime_error(std::string(name) + " is not set. Run pytest tests/cpp.");
  return value;
}

inline std::filesystem::path sample_file(const char* name) {
  return std::filesystem::path(setting("COLONFORMER_SAMPLE")) / name;
}

inline colonformer_backend sample_backend() {
  const std::string name = setting("COLONFORMER_BACKEND");
  if (name == "auto") return COLONFORMER_BACKEND_AUTO;
  return name == "tensorrt" ? COLONFORMER_BACKEND_TENSORRT : COLONFORMER_BACKEND_ONNXRUNTIME;
}

// Record `index` of a file whose records hold `count` elements each.
template <typename Element>
std::vector<Element> read_record(const char* name, size_t index, size_t count) {
  std::vector<Element> record(count);
  const auto bytes = static_cast<std::streamsize>(count * sizeof(Element));
  std::ifstream file(sample_file(name), std::ios::binary);
  file.seekg(static_cast<std::streamoff>(index) * bytes);
  REQUIRE(file.read(reinterpret_cast<char*>(record.data()), bytes).good());
  return record;
}

// Rows with padding between them and none after the last, so that a sanitizer sees an overrun.
struct Image {
  static constexpr uint8_t kPadding = 0xAB;

  Image(size_t row_bytes, size_t rows, size_t padding, const uint8_t* packed = nullptr)
      : stride(row_bytes + padding), bytes(stride * rows - padding, kPadding) {
    for (size_t row = 0; packed && row < rows; ++row) {
      std::copy_n(packed + row * row_bytes, row_bytes, &bytes[row * stride]);
    }
  }

  colonformer_plane plane() const { return {bytes.data(), bytes.size(), stride}; }
  colonformer::Mask mask() { return {bytes.data(), bytes.size(), stride}; }

  size_t stride;
  Bytes bytes;
};

struct Sample {
  static constexpr size_t kFrames = 3;

  Image pixels(size_t index, size_t padding = 0) const {
    const Bytes packed =
        read_record<uint8_t>("frames.bin", index, contract.rows * contract.row_bytes);
    return {contract.row_bytes, contract.rows, padding, packed.data()};
  }

  Image blank_mask(size_t padding = 0) const { return {width, height, padding}; }

  colonformer::Frame frame(const colonformer_plane& plane) const {
    return {contract.width, contract.height, contract.pixel_format, plane, {}};
  }

  // The padding is compared too: it must be left as it was.
  void check_mask(const Image& mask, size_t index) const {
    const Bytes packed = read_record<uint8_t>("masks.bin", index, width * height);
    const Image expected(width, height, mask.stride - width, packed.data());
    size_t differing = 0;
    for (size_t at = 0; at < mask.bytes.size(); ++at) {
      differing += mask.bytes[at] != expected.bytes[at];
    }
    CHECK(differing == 0);
  }

  void check_result(size_t slot, size_t index) {
    const auto [score, area] = model.result(slot);
    CHECK(score == read_record<float>("scores.bin", index, 1)[0]);
    CHECK(area == read_record<int32_t>("areas.bin", index, 1)[0]);
    std::vector<float> logits(logits_count);
    model.read_logits(logits.data(), logits.size(), slot);
    const auto expected = read_record<float>("logits.bin", index, logits_count);
    CHECK(std::equal(logits.begin(), logits.end(), expected.begin(), [](float ours, float theirs) {
      return ours == doctest::Approx(theirs).epsilon(1e-6);
    }));
  }

  colonformer::Segmenter model{sample_file("bundle"), sample_backend()};
  const colonformer::Contract& contract = model.contract();
  const size_t width = static_cast<size_t>(contract.width);
  const size_t height = static_cast<size_t>(contract.height);
  const size_t logits_count = static_cast<size_t>(contract.logits_width * contract.logits_height);
};

inline void check_failure(colonformer_status got, colonformer_status expected, const char* cause) {
  const std::string message = colonformer_last_error();
  INFO("wanted \"", std::string(cause), "\" in \"", message, "\"");
  CHECK(got == expected);
  CHECK(message.find(cause) != std::string::npos);
}

inline void check_refused(colonformer_status got, const char* cause) {
  check_failure(got, COLONFORMER_ERROR_ARGUMENT, cause);
}
