#include "tensorrt_engine.hpp"

#include <algorithm>
#include <cstdio>

#include "messages.hpp"

namespace ctrt {
namespace {

#ifdef TRT_MAJOR_RTX
constexpr const char* kLibraryName = "tensorrt_rtx";
#else
constexpr const char* kLibraryName = "tensorrt";
#endif

// TensorRT's calls only return null or false. The reason is the first error that it logs.
thread_local char first_error[400];

class Logger final : public nvinfer1::ILogger {
  void log(Severity severity, const char* message) noexcept override {
    if (severity <= Severity::kERROR) {
      if (!first_error[0]) std::snprintf(first_error, sizeof first_error, "%s", message);
      ctrt::log(COLONFORMER_LOG_ERROR, message);
    } else if (severity <= Severity::kINFO) {
      const bool warning = severity == Severity::kWARNING;
      ctrt::log(warning ? COLONFORMER_LOG_WARNING : COLONFORMER_LOG_INFO, message);
    }
  }
};

// Never destroyed: TensorRT keeps it, and a model may be closed while the process exits.
Logger& logger() {
  static auto* const only = new Logger;
  return *only;
}

nvinfer1::DataType engine_type(Dtype dtype) {
  if (dtype == Dtype::uint8) return nvinfer1::DataType::kUINT8;
  if (dtype == Dtype::int32) return nvinfer1::DataType::kINT32;
  return nvinfer1::DataType::kFLOAT;
}

}  // namespace

EngineLibrary loaded_library() {
  const int32_t major = getInferLibMajorVersion(), minor = getInferLibMinorVersion();
  const EngineLibrary library{kLibraryName, text(major, ".", minor, ".", getInferLibPatchVersion(),
                                                 ".", getInferLibBuildVersion())};
  // NVIDIA keeps the ABI for later minor releases only. With others, createInferRuntime can crash.
  if (major != NV_TENSORRT_MAJOR || minor < NV_TENSORRT_MINOR) {
    fail(COLONFORMER_ERROR_UNAVAILABLE, "This library is compiled with the headers of version ",
         NV_TENSORRT_MAJOR, ".", NV_TENSORRT_MINOR, ", but it has loaded ", library.str(),
         ". Build it again, with TensorRT_ROOT naming that release.");
  }
  return library;
}

Engine::Engine(const Bundle& bundle)
    : cure_("Build it again on this machine: " + bundle.build_command()) {
  first_error[0] = '\0';
  runtime_.reset(nvinfer1::createInferRuntime(logger()));
  require(runtime_ != nullptr, "load");
  const std::string plan = bundle.read(kEngine);
  engine_.reset(runtime_->deserializeCudaEngine(plan.data(), plan.size()));
  require(engine_ != nullptr, "load");
  check_tensors(bundle);
  execution_.reset(engine_->createExecutionContext());
  require(execution_ != nullptr, "start");
}

void Engine::bind(const Tensor& tensor, void* address) {
  require(execution_->setTensorAddress(tensor.name.c_str(), address), "bind");
}

void Engine::enqueue(cudaStream_t stream) { require(execution_->enqueueV3(stream), "run"); }

void Engine::require(bool succeeded, const char* verb) const {
  if (succeeded) return;
  fail(COLONFORMER_ERROR_RUNTIME, loaded_library().str(), " could not ", verb,
       " the engine: ", first_error[0] ? first_error : "no reason given", "\n", cure_);
}

// Buffers are sized from the manifest, and TensorRT would write past one that is too small.
void Engine::check_tensors(const Bundle& bundle) const {
  for (const auto& [name, dtype, shape] : bundle.tensors) {
    const nvinfer1::Dims dims = engine_->getTensorShape(name.c_str());
    if (!std::equal(shape.begin(), shape.end(), dims.d, dims.d + std::max(dims.nbDims, 0)) ||
        engine_->getTensorDataType(name.c_str()) != engine_type(dtype)) {
      fail(COLONFORMER_ERROR_BUNDLE, "The engine's ", name, " is not the manifest's. ", cure_);
    }
  }
}

}  // namespace ctrt
