// Opens a bundle that must be refused. tests/cpp/test_opening.py reads the status and the cause.
#include <cstdio>

#include "sample.hpp"

TEST_SUITE("opening") {
  TEST_CASE("a refusal leaves no model") {
    colonformer_model* model = nullptr;
    const colonformer_status status =
        colonformer_open(setting("COLONFORMER_BUNDLE").c_str(), sample_backend(), &model);
    std::printf("status %d: %s\n", status, colonformer_last_error());
    CHECK(model == nullptr);
    colonformer_close(model);
  }
}
