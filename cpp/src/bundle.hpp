// A bundle on disk, as colonformer_trt/core/bundle.py writes it.
#pragma once

#include <colonformer/colonformer.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace ctrt {

inline constexpr const char* kGraph = "model.onnx";
inline constexpr const char* kEngine = "engine.plan";
inline constexpr const char* kKnownFrame = "known_frame.bin";
inline constexpr const char* kKnownLogits = "known_logits.bin";
inline constexpr const char* kKnownThumbnail = "known_thumbnail.bin";
inline constexpr const char* kExportAgain =
    "Copy the bundle again, or make it again with ctrt-export.";

enum class Dtype { uint8, int32, float32 };

struct Tensor {
  std::string name;
  Dtype dtype;
  std::vector<int64_t> shape;

  size_t count() const;
  size_t bytes() const { return count() * (dtype == Dtype::uint8 ? 1 : 4); }
};

// The graph's input, then its outputs. A version 1 bundle has no thumbnail.
enum TensorIndex : size_t { kFrame, kMask, kLogits, kScore, kArea, kThumbnail };

struct EngineInfo {
  std::string library;  // "tensorrt" or "tensorrt_rtx"
  std::string version;
  std::vector<int> targets;  // compute capabilities, 86 for 8.6
  std::string built_on{};    // the GPU's name, if it was built for the GPU at hand
};

// Part of a frame, in bytes and rows.
struct Window {
  size_t left, top, width, height;
  size_t step;  // from one of its rows to the next: 2 for a field
};

struct Bundle {
  // Checks every file against the manifest.
  static Bundle open(const std::filesystem::path& folder);

  std::string read(const char* name) const;
  std::string build_command() const;
  bool has_thumbnail() const { return tensors.size() > kThumbnail; }
  // What the graph reads of a frame: the crop, and its chroma.
  std::vector<Window> windows() const;

  std::filesystem::path folder;
  colonformer_contract contract{};  // without its backend, description and hash
  std::string model_sha256;
  bool gate_ran_engine = false;  // the latest gate, on the engine that is there now
  std::vector<Tensor> tensors;
  double known_answer_tolerance = 0;
  std::optional<EngineInfo> engine;
};

bool has_chroma_plane(colonformer_pixel_format format);
const char* pixel_format_name(colonformer_pixel_format format);

}  // namespace ctrt
