// Which engines may load where. This needs no GPU and no TensorRT.
#include "engine_fit.hpp"

#include <doctest/doctest.h>

#include "messages.hpp"

namespace {

using ctrt::EngineInfo;

const ctrt::Gpu kOrin{"Orin", 87};

std::string refusal(const std::optional<EngineInfo>& engine,
                    const std::optional<ctrt::Gpu>& gpu = kOrin) {
  ctrt::Bundle bundle;
  bundle.folder = "it's";
  bundle.engine = engine;
  try {
    ctrt::check_engine_fits(bundle, gpu, {"tensorrt", "10.3.0.30"});
    return "";
  } catch (const ctrt::Failure& failure) {
    CHECK(failure.status == COLONFORMER_ERROR_UNAVAILABLE);
    return failure.what();
  }
}

}  // namespace

TEST_SUITE("engine_fit") {
  TEST_CASE("Python's ways of writing one release all fit") {
    for (const char* version : {"10.3.0.30", "10.3.0", "10.3.0.post1", "10.3.0.30.post1"}) {
      CHECK(refusal(EngineInfo{"tensorrt", version, {86, 87}}) == "");
    }
  }

  TEST_CASE("another release or library is named") {
    for (const std::string version : {"10.3.0.3", "10.3.0.300", "10.3.1", "10.30.0", "10.3"}) {
      const std::string cause = "The engine is built with TensorRT " + version +
                                ", and this program has TensorRT 10.3.0.30";
      CHECK(refusal(EngineInfo{"tensorrt", version, {87}}).find(cause) == 0);
    }
    CHECK(refusal(EngineInfo{"tensorrt_rtx", "10.3.0.30", {87}})
              .find("The engine is built with TensorRT-RTX") == 0);
  }

  TEST_CASE("another GPU, no GPU and no engine are named, with a command that can be pasted") {
    const EngineInfo engine{"tensorrt", "10.3.0", {86, 89}};
    CHECK(refusal(engine) ==
          "The engine is built for sm86, sm89, and this GPU is Orin (sm87). "
          "Run on this machine: ctrt-build 'it'\\''s'");
    CHECK(refusal(engine, std::nullopt).find("TensorRT needs a CUDA device") == 0);
    CHECK(refusal(std::nullopt).find("it's has no engine yet") == 0);
  }
}
