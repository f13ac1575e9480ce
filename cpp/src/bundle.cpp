#include "bundle.hpp"

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>

#include "messages.hpp"
#include "sha256.hpp"

namespace ctrt {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr const char* kManifest = "manifest.json";
constexpr int kFormatVersion = 2;
constexpr int32_t kMaxBatch = 64;
constexpr int32_t kMaxPixels = 64'000'000;
constexpr int32_t kMaxNetworkSide = 2048;

struct PixelFormat {
  const char* name;
  colonformer_pixel_format code;
  int32_t depth;  // bytes per column
  bool is_yuv;
  int32_t unit = 1;     // pixels per column
  int32_t padding = 1;  // a row has a multiple of this many pixels
};
constexpr PixelFormat kPixelFormats[] = {
    {"rgb", COLONFORMER_PIXEL_RGB, 3, false},
    {"bgr", COLONFORMER_PIXEL_BGR, 3, false},
    {"rgba", COLONFORMER_PIXEL_RGBA, 4, false},
    {"bgra", COLONFORMER_PIXEL_BGRA, 4, false},
    {"uyvy", COLONFORMER_PIXEL_UYVY, 2, true},
    {"yuyv", COLONFORMER_PIXEL_YUYV, 2, true},
    {"nv12", COLONFORMER_PIXEL_NV12, 1, true},
    {"p010", COLONFORMER_PIXEL_P010, 2, true},
    {"v210", COLONFORMER_PIXEL_V210, 16, true, 6, 48}};
constexpr const char* kColors[] = {"bt601-limited", "bt601-full", "bt709-limited", "bt709-full"};

// The manifest is JSON, but says something impossible.
struct Damage : std::runtime_error {
  using runtime_error::runtime_error;
};

std::ifstream open_file(const fs::path& file) {
  std::ifstream stream(file, std::ios::binary);
  if (!stream) {
    const std::string cause = std::generic_category().message(errno);
    fail(COLONFORMER_ERROR_BUNDLE, file.string(), " cannot be read: ", cause, ".");
  }
  return stream;
}

int32_t bounded(const json& value, const char* name, int32_t least, int32_t most) {
  if (!value.is_number_integer() || value < least || value > most) {
    throw Damage(text(name, " must be from ", least, " to ", most));
  }
  return value.get<int32_t>();
}

const PixelFormat& find_pixel_format(const std::string& name) {
  for (const PixelFormat& format : kPixelFormats) {
    if (name == format.name) return format;
  }
  throw Damage("unknown pixel format " + name);
}

const char* find_color(const json& name) {
  if (name.is_null()) return "";
  for (const char* color : kColors) {
    if (name == color) return color;
  }
  throw Damage("unknown colour standard " + name.get<std::string>());
}

// A field that this release does not know might change what the bytes mean.
void check_fields(const json& object, size_t known) {
  if (object.size() > known) throw Damage("its contract has an unknown field");
}

void read_frame(const json& frame, colonformer_contract& to) {
  check_fields(frame, 4 + frame.count("interlaced"));  // which is left out if false
  to.interlaced = frame.value("interlaced", false);
  const PixelFormat& format = find_pixel_format(frame.at("pixel_format").get<std::string>());
  to.width = bounded(frame.at("size").at("width"), "the width", 1, kMaxPixels);
  to.height = bounded(frame.at("size").at("height"), "the height", 1, kMaxPixels / to.width);
  to.pixel_format = format.code;
  to.pixel_format_name = format.name;
  to.color = find_color(frame.at("color"));
  if (format.is_yuv != (*to.color != 0)) {
    throw Damage("only YUV, and all YUV, has a colour standard");
  }
  if (format.is_yuv && (to.width % 2 || (has_chroma_plane(format.code) && to.height % 2))) {
    throw Damage("a YUV frame needs even sides");
  }
  const int32_t padded = (to.width + format.padding - 1) / format.padding * format.padding;
  to.row_bytes = static_cast<size_t>(padded / format.unit * format.depth);
  to.rows = static_cast<size_t>(to.height);
  if (has_chroma_plane(format.code)) to.rows += to.rows / 2;
  to.crop_width = to.width;
  to.crop_height = to.height;
  if (const json& crop = frame.at("crop"); !crop.is_null()) {
    to.crop_x = bounded(crop.at("x"), "the crop's x", 0, to.width - 1);
    to.crop_y = bounded(crop.at("y"), "the crop's y", 0, to.height - 1);
    to.crop_width = bounded(crop.at("width"), "the crop's width", 1, to.width - to.crop_x);
    to.crop_height = bounded(crop.at("height"), "the crop's height", 1, to.height - to.crop_y);
  }
  if (to.interlaced && to.crop_height < 2) {
    throw Damage("an interlaced frame, and its crop, need at least two rows");
  }
}

// Buffers are sized from the frame, so the tensors must agree with it.
Tensor read_tensor(const json& tensor, Dtype dtype, const std::vector<int64_t>& shape) {
  const auto name = tensor.at("name").get<std::string>();
  const char* type = dtype == Dtype::uint8 ? "uint8" : dtype == Dtype::int32 ? "int32" : "float32";
  if (tensor.at("dtype") != type || tensor.at("shape") != json(shape)) {
    throw Damage(name + " does not fit the frame");
  }
  return {name, dtype, shape};
}

void read_contract(const json& contract, Bundle& bundle) {
  colonformer_contract& to = bundle.contract;
  check_fields(contract, 6);
  read_frame(contract.at("frame"), to);
  const json& input = contract.at("input");
  const json& outputs = contract.at("outputs");
  if (outputs.size() != 4 && outputs.size() != 5) {
    throw Damage("there must be four or five outputs");
  }
  const json& logits = outputs.at(1).at("shape");
  const int64_t batch = bounded(input.at("shape").at(0), "the batch", 1, kMaxBatch);
  to.batch = static_cast<size_t>(batch);
  to.logits_height = bounded(logits.at(2), "the logits' height", 1, kMaxNetworkSide);
  to.logits_width = bounded(logits.at(3), "the logits' width", 1, kMaxNetworkSide);
  to.threshold = contract.at("threshold").get<float>();
  if (const json& threshold = contract.at("threshold"); threshold <= 0 || threshold >= 1) {
    throw Damage("the threshold must lie between 0 and 1");
  }
  const auto rows = static_cast<int64_t>(to.rows);
  const int64_t depth = find_pixel_format(to.pixel_format_name).depth;
  const int64_t columns = static_cast<int64_t>(to.row_bytes) / depth;
  bundle.tensors = {
      read_tensor(input, Dtype::uint8, {batch, rows, columns, depth}),
      read_tensor(outputs.at(0), Dtype::uint8, {batch, to.height, to.width}),
      read_tensor(outputs.at(1), Dtype::float32, {batch, 1, to.logits_height, to.logits_width}),
      read_tensor(outputs.at(2), Dtype::float32, {batch}),
      read_tensor(outputs.at(3), Dtype::int32, {batch})};
  if (outputs.size() == 5) {
    bundle.tensors.push_back(
        read_tensor(outputs.at(4), Dtype::float32,
                    {batch, COLONFORMER_THUMBNAIL_CELLS, COLONFORMER_THUMBNAIL_CELLS}));
  }
}

// The manifest's own hash is that of its text, with the hash's 64 digits read as zeros.
bool seal_holds(std::string source, const std::string& seal) {
  const size_t at = source.find(seal);
  if (at == std::string::npos) return false;
  std::istringstream blank(source.replace(at, seal.size(), 64, '0'));
  return sha256(blank) == seal;
}

json read_manifest(const Bundle& bundle) {
  const std::string file = (bundle.folder / kManifest).string();
  const std::string source = bundle.read(kManifest);
  json manifest = json::parse(source);
  const int32_t version = bounded(manifest.at("format_version"), "format_version", 1, INT32_MAX);
  if (version > kFormatVersion) {
    fail(COLONFORMER_ERROR_BUNDLE, file, " has format version ", version,
         ", and this release reads up to ", kFormatVersion,
         ". Upgrade this library, or export again with this release.");
  }
  if (!seal_holds(source, manifest.at("manifest_sha256").get<std::string>())) {
    fail(COLONFORMER_ERROR_BUNDLE, file, " was edited: its hash differs. ", kExportAgain);
  }
  return manifest;
}

void check_files(const Bundle& bundle, const std::map<std::string, std::string>& digests) {
  std::vector<const char*> needed{kGraph, kKnownFrame, kKnownLogits};
  if (bundle.has_thumbnail()) needed.push_back(kKnownThumbnail);
  if (bundle.engine) needed.push_back(kEngine);
  const auto is_listed = [&](const char* name) { return digests.count(name) > 0; };
  if (digests.size() != needed.size() || !std::all_of(needed.begin(), needed.end(), is_listed)) {
    throw Damage("its hashes are not those of a bundle's files");
  }
  for (const auto& [name, digest] : digests) {
    const std::string file = (bundle.folder / name).string();
    const std::string cure = name == kEngine ? "Run: " + bundle.build_command() : kExportAgain;
    if (!fs::is_regular_file(file)) fail(COLONFORMER_ERROR_BUNDLE, file, " is missing. ", cure);
    if (std::ifstream stream = open_file(file); sha256(stream) != digest) {
      fail(COLONFORMER_ERROR_BUNDLE, file, " was edited or cut short: its hash differs. ", cure);
    }
  }
}

void check_folder(const fs::path& folder) {
  if (!fs::exists(folder)) {
    fail(COLONFORMER_ERROR_BUNDLE, "There is no model at ", folder.string(),
         ". Give a bundle's folder.");
  }
  const fs::path name = folder.filename();
  if ((name == kGraph || name == kEngine || name == kManifest) &&
      fs::exists(folder.parent_path() / kManifest)) {
    fail(COLONFORMER_ERROR_BUNDLE, folder.string(), " is one file of a bundle. Give the folder: ",
         fs::absolute(folder).parent_path().string());
  }
  if (!fs::is_regular_file(folder / kManifest)) {
    fail(COLONFORMER_ERROR_BUNDLE, folder.string(), " is not a bundle: it has no ", kManifest,
         ". ctrt-export makes one.");
  }
}

// The rule of `barring_checks`, in colonformer_trt/core/manifest.py.
bool clears(const json& later, const json& failure) {
  for (const char* key : {"name", "data_sha256", "reference_sha256"}) {
    if (later.at(key) != failure.at(key)) return false;
  }
  return !later.at("bars_use").get<bool>() &&
         (!later.at("engine_sha256").is_null() || failure.at("engine_sha256").is_null());
}

void refuse_if_barred(const fs::path& folder, const json& checks) {
  for (auto check = checks.begin(); check != checks.end(); ++check) {
    const auto cleared_by = [&](const json& later) { return clears(later, *check); };
    if (!check->at("bars_use").get<bool>() ||
        std::any_of(std::next(check), checks.end(), cleared_by)) {
      continue;
    }
    fail(COLONFORMER_ERROR_BUNDLE, folder.string(), " failed the parity gate on ",
         check->at("data").get<std::string>(),
         ", so its masks cannot be trusted. Export it again with --overwrite, or pass ctrt-verify "
         "with the same --data, --every and --reference",
         check->at("engine_sha256").is_null() ? "." : ", on a GPU that runs its engine.");
  }
}

void read_latest_gate(const json& manifest, Bundle& bundle) {
  const json &checks = manifest.at("checks"), &files = manifest.at("files");
  const auto is_gate = [](const json& check) { return check.at("name") == "Parity gate"; };
  const auto latest = std::find_if(checks.rbegin(), checks.rend(), is_gate);
  if (latest == checks.rend()) return;
  bundle.contract.passed_gate = latest->at("passed").get<bool>();
  bundle.gate_ran_engine =
      files.contains(kEngine) && latest->at("engine_sha256") == files.at(kEngine);
}

Bundle read_bundle(const fs::path& folder) {
  check_folder(folder);
  Bundle bundle;
  bundle.folder = folder;
  const json manifest = read_manifest(bundle);
  read_contract(manifest.at("contract"), bundle);
  bundle.known_answer_tolerance = manifest.at("known_answer_tolerance").get<double>();
  if (const json& engine = manifest.at("engine"); !engine.is_null()) {
    bundle.engine = {engine.at("library").get<std::string>(),
                     engine.at("version").get<std::string>(),
                     engine.at("targets").get<std::vector<int>>()};
    if (const json& gpu = engine.at("built_on"); !gpu.is_null())
      gpu.get_to(bundle.engine->built_on);
  }
  check_files(bundle, manifest.at("files").get<std::map<std::string, std::string>>());
  if (!manifest.at("weights").at("trained").get<bool>()) {
    fail(COLONFORMER_ERROR_BUNDLE, folder.string(),
         " has untrained weights: it is for timing only, and its masks mean nothing. "
         "Export again with --checkpoint, or train with ctrt-train.");
  }
  refuse_if_barred(folder, manifest.at("checks"));
  read_latest_gate(manifest, bundle);
  manifest.at("files").at(kGraph).get_to(bundle.model_sha256);
  return bundle;
}

[[noreturn]] void fail_damaged(const fs::path& folder, const std::exception& error) {
  fail(COLONFORMER_ERROR_BUNDLE, (folder / kManifest).string(), " is damaged (",
       std::string(error.what()).substr(0, 200), "). ", kExportAgain);
}

}  // namespace

size_t Tensor::count() const {
  return static_cast<size_t>(
      std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>()));
}

Bundle Bundle::open(const fs::path& folder) {
  try {
    return read_bundle(folder);
  } catch (const json::exception& error) {
    fail_damaged(folder, error);
  } catch (const Damage& error) {
    fail_damaged(folder, error);
  } catch (const fs::filesystem_error& error) {
    fail(COLONFORMER_ERROR_BUNDLE, error.path1().string(),
         " cannot be read: ", error.code().message(), ".");
  }
}

std::string Bundle::read(const char* name) const {
  const fs::path file = folder / name;
  std::ifstream stream = open_file(file);
  std::string bytes(fs::file_size(file), '\0');
  if (!stream.read(bytes.data(), static_cast<std::streamsize>(bytes.size()))) {
    fail(COLONFORMER_ERROR_BUNDLE, file.string(), " cannot be read to its end. ", kExportAgain);
  }
  return bytes;
}

std::string Bundle::build_command() const {
  std::string command = "ctrt-build '";
  for (const char letter : folder.string()) command += letter == '\'' ? "'\\''" : text(letter);
  return command + "'";
}

// The rule of `FrameFormat.windows`, in colonformer_trt/core/frames.py.
std::vector<Window> Bundle::windows() const {
  const auto size = [](int32_t value) { return static_cast<size_t>(value); };
  const PixelFormat& format = find_pixel_format(contract.pixel_format_name);
  // The fewest pixels that are stored together, and their bytes. Two share their chroma.
  const int32_t group = std::max(format.unit, format.is_yuv ? 2 : 1);
  const size_t bytes = size(group / format.unit * format.depth);
  const size_t left = size(contract.crop_x / group) * bytes;
  const size_t width = size((contract.crop_x + contract.crop_width - 1) / group + 1) * bytes - left;
  // The first and last rows, counted within the field.
  const size_t step = contract.interlaced ? 2 : 1;
  const size_t first = (size(contract.crop_y) + step - 1) / step;
  const size_t last = size(contract.crop_y + contract.crop_height - 1) / step;
  std::vector<Window> found{{left, first * step, width, last - first + 1, step}};
  if (has_chroma_plane(format.code)) {
    found.push_back(
        {left, size(contract.height) + first / 2 * step, width, last / 2 - first / 2 + 1, step});
  }
  return found;
}

bool has_chroma_plane(colonformer_pixel_format format) {
  return format == COLONFORMER_PIXEL_NV12 || format == COLONFORMER_PIXEL_P010;
}

const char* pixel_format_name(colonformer_pixel_format code) {
  for (const PixelFormat& format : kPixelFormats) {
    if (format.code == code) return format.name;
  }
  return "of no known pixel format";
}

}  // namespace ctrt
