// Reads raw frames from a file or a pipe, writes their masks, and prints latency percentiles.
#include <getopt.h>

#include <cerrno>
#include <charconv>
#include <chrono>
#include <colonformer/colonformer.hpp>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <map>
#include <string>
#include <vector>

namespace {

namespace fs = std::filesystem;
using File = std::unique_ptr<FILE, int (*)(FILE*)>;
using std::to_string;

constexpr size_t kMaxStride = 1 << 20;
constexpr const char* kUsage =
    "Usage: colonformer-segment BUNDLE FRAMES [MASKS] [--stride BYTES] [--backend NAME]\n"
    "  FRAMES     raw frames in the bundle's size and pixel format; - is stdin\n"
    "  MASKS      a new file for the masks, one byte (0 or 1) a pixel; - is stdout\n"
    "  --stride   bytes from one row to the next, if rows are padded\n"
    "  --backend  auto (the default), tensorrt or onnxruntime\n"
    "  --version  print the library's version and backends";

struct Options {
  std::string bundle, frames, masks;
  size_t stride = 0;
  colonformer_backend backend = COLONFORMER_BACKEND_AUTO;
};

volatile std::sig_atomic_t interrupted = 0;

[[noreturn]] void refuse(const std::string& message) {
  throw colonformer::Error(COLONFORMER_ERROR_ARGUMENT, message.c_str());
}

[[noreturn]] void refuse_file(const char* verb, const std::string& name) {
  const std::string cause = std::strerror(errno);
  refuse(std::string("Cannot ") + verb + " " + name + ": " + cause + ".");
}

colonformer_backend parse_backend(const std::string& name) {
  if (name == "auto") return COLONFORMER_BACKEND_AUTO;
  if (name == "tensorrt") return COLONFORMER_BACKEND_TENSORRT;
  if (name == "onnxruntime") return COLONFORMER_BACKEND_ONNXRUNTIME;
  refuse("--backend takes auto, tensorrt or onnxruntime, not " + name + ".");
}

size_t parse_stride(const std::string& digits) {
  size_t stride = 0;
  const char* end = digits.data() + digits.size();
  if (std::from_chars(digits.data(), end, stride).ptr != end || !stride || stride > kMaxStride) {
    refuse("--stride takes 1 to " + to_string(kMaxStride) + " bytes, not " + digits + ".");
  }
  return stride;
}

[[noreturn]] void print_version() {
  std::printf("colonformer %s with", colonformer_version());
  for (const char* name : {"tensorrt", "onnxruntime"}) {
    if (colonformer_has_backend(parse_backend(name))) std::printf(" %s", name);
  }
  std::exit(std::puts("") < 0);
}

Options parse(int argc, char** argv) {
  const option known[] = {{"stride", required_argument, nullptr, 's'},
                          {"backend", required_argument, nullptr, 'b'},
                          {"version", no_argument, nullptr, 'v'},
                          {"help", no_argument, nullptr, 'h'},
                          {}};
  Options options;
  for (int letter; (letter = getopt_long(argc, argv, "h", known, nullptr)) != -1;) {
    if (letter == 's') options.stride = parse_stride(optarg);
    if (letter == 'b') options.backend = parse_backend(optarg);
    if (letter == 'v') print_version();
    if (letter == 'h') std::exit(std::puts(kUsage) < 0);
    if (letter == '?') refuse(kUsage);
  }
  const int given = argc - optind;
  if (given != 2 && given != 3) refuse(kUsage);
  options.bundle = argv[optind];
  options.frames = argv[optind + 1];
  if (given == 3) options.masks = argv[optind + 2];
  return options;
}

File open_frames(const std::string& name) {
  File file(name == "-" ? stdin : std::fopen(name.c_str(), "rb"), std::fclose);
  if (!file) refuse_file("read", name);
  return file;
}

// A pipe or a device may be written to, but a file that exists is never replaced.
File open_masks(const std::string& name) {
  if (name.empty()) return {nullptr, std::fclose};
  if (name == "-") return {stdout, std::fclose};
  const bool is_stream = fs::is_fifo(name) || fs::is_character_file(name);
  File file(std::fopen(name.c_str(), is_stream ? "wb" : "wbx"), std::fclose);
  if (!file) refuse_file("create", name);
  return file;
}

// Counts by the microsecond, so that memory does not grow with a live stream.
class Latencies {
 public:
  void add(std::chrono::steady_clock::duration taken) {
    ++counts_[std::chrono::duration_cast<std::chrono::microseconds>(taken).count()];
    ++total_;
  }

  size_t total() const { return total_; }

  double milliseconds_at(size_t percent) const {
    auto bin = counts_.begin();
    for (size_t seen = bin->second; seen * 100 < total_ * percent; seen += bin->second) ++bin;
    return static_cast<double>(bin->first) / 1000;
  }

 private:
  std::map<int64_t, size_t> counts_;
  size_t total_ = 0;
};

// Ctrl-C ends a live stream like the end of a file, with whole masks and the summary.
void stop_on_interrupt() {
  struct sigaction action {};
  action.sa_handler = [](int) { interrupted = 1; };
  sigaction(SIGINT, &action, nullptr);
}

void run(const Options& options) {
  const File source = open_frames(options.frames);
  colonformer::Segmenter segmenter(options.bundle, options.backend);
  const colonformer::Contract& contract = segmenter.contract();
  const size_t stride = options.stride ? options.stride : contract.row_bytes;
  if (stride < contract.row_bytes) {
    refuse("--stride must be at least a row's " + to_string(contract.row_bytes) + " bytes.");
  }
  const auto width = static_cast<size_t>(contract.width);
  std::vector<uint8_t> pixels(stride * contract.rows);
  std::vector<uint8_t> marks(width * static_cast<size_t>(contract.height));
  const std::string format = to_string(contract.width) + "x" + to_string(contract.height) + " " +
                             contract.pixel_format_name +
                             (contract.interlaced ? " interlaced" : "");
  const std::string misfit = " does not hold whole " + format + " frames of " +
                             to_string(pixels.size()) +
                             " bytes. Check its size, pixel format and stride.";
  if (options.frames != "-" && fs::is_regular_file(options.frames)) {
    const auto size = fs::file_size(options.frames);
    if (size == 0 || size % pixels.size()) refuse(options.frames + misfit);
  }
  const File target = open_masks(options.masks);
  FILE* report = options.masks == "-" ? stderr : stdout;
  std::fprintf(stderr, "%s, %s\n", format.c_str(), contract.description);
  std::fprintf(stderr, "Model %s has %s its gate\n", contract.model_sha256,
               contract.passed_gate ? "passed" : "not passed");

  const colonformer::Frame frame{contract.width,
                                 contract.height,
                                 contract.pixel_format,
                                 {pixels.data(), pixels.size(), stride},
                                 {}};
  const colonformer::Mask mask{marks.data(), marks.size(), width};
  Latencies latencies;
  size_t got = 0;
  stop_on_interrupt();
  while (!interrupted &&
         (got = std::fread(pixels.data(), 1, pixels.size(), source.get())) == pixels.size()) {
    const auto start = std::chrono::steady_clock::now();
    const auto [score, area] = segmenter.segment(frame, mask);
    latencies.add(std::chrono::steady_clock::now() - start);
    std::fprintf(report, "frame %zu score %.6f area %d\n", latencies.total() - 1, score, area);
    std::fflush(report);
    if (target && (std::fwrite(marks.data(), marks.size(), 1, target.get()) != 1 ||
                   std::fflush(target.get()))) {
      refuse_file("write", options.masks);
    }
  }
  if (!interrupted && std::ferror(source.get())) refuse_file("read", options.frames);
  if (latencies.total()) {
    std::fprintf(report, "%zu frames, ms from frame to mask: p50 %.3f p90 %.3f p99 %.3f max %.3f\n",
                 latencies.total(), latencies.milliseconds_at(50), latencies.milliseconds_at(90),
                 latencies.milliseconds_at(99), latencies.milliseconds_at(100));
  }
  if (!interrupted && (got || !latencies.total())) refuse("The input" + misfit);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    run(parse(argc, argv));
    return 0;
  } catch (const colonformer::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    const bool check_failed = error.status() == COLONFORMER_ERROR_KNOWN_ANSWER ||
                              error.status() == COLONFORMER_ERROR_NOT_FINITE;
    return check_failed ? 1 : 2;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 2;
  }
}
