// Host frames give Python's results. These hold for any sample.
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "sample.hpp"

TEST_SUITE("frames") {
  TEST_CASE_FIXTURE(Sample, "any stride gives Python's mask, and padding is left alone") {
    for (const size_t frame_padding : {0u, 1u, 64u}) {
      for (size_t index = 0; index < kFrames; ++index) {
        CAPTURE(frame_padding);
        CAPTURE(index);
        Image mask = blank_mask(index * 7);
        model.segment(frame(pixels(index, frame_padding).plane()), mask.mask());
        check_mask(mask, index);
        check_result(0, index);
      }
    }
  }

  TEST_CASE_FIXTURE(Sample, "any stride serves for a chroma plane, in the formats that have one") {
    const Image whole = pixels(1);
    const uint8_t* packed = whole.bytes.data();
    const Image luma(contract.row_bytes, height, 6, packed);
    colonformer::Frame given = frame(luma.plane());
    if (contract.rows == height) {
      given.chroma = luma.plane();
      check_refused(colonformer_segment(model.get(), &given, nullptr, 1), "for nv12 and p010 only");
      return;
    }
    const Image chroma(contract.row_bytes, height / 2, 28, packed + contract.row_bytes * height);
    given.chroma = chroma.plane();
    model.segment(given);
    check_result(0, 1);
  }

  TEST_CASE_FIXTURE(Sample, "the mask may be skipped") {
    Image earlier = blank_mask();
    model.segment(frame(pixels(0).plane()), earlier.mask());
    model.segment(frame(pixels(1).plane()));
    check_mask(earlier, 0);  // the library has let go of it
    check_result(0, 1);
  }

  TEST_CASE_FIXTURE(Sample, "each frame buffer is new, and takes a whole frame") {
    uint8_t* buffers[] = {model.new_frame_buffer(), model.new_frame_buffer()};
    const size_t size = contract.rows * contract.row_bytes;
    for (const size_t index : {0u, 1u})
      std::copy_n(pixels(index).bytes.data(), size, buffers[index]);
    for (const size_t index : {0u, 1u}) {
      model.segment(frame({buffers[index], size, contract.row_bytes}));
      check_result(0, index);
    }
  }

  TEST_CASE_FIXTURE(Sample, "a forked child can close the model and exit, and the parent goes on") {
    std::fflush(nullptr);
    const pid_t child = fork();
    if (!child) {
      alarm(20);
      colonformer_close(model.get());
#ifdef __SANITIZE_ADDRESS__
      _exit(0);  // what the parent's threads hold would count as leaked
#endif
      std::exit(0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    CHECK(status == 0);
    model.segment(frame(pixels(1).plane()));
    check_result(0, 1);
  }

  TEST_CASE_FIXTURE(Sample, "models are independent, and may pass to another thread") {
    Sample other;
    const auto work = [](Sample* sample, size_t index) {
      for (int repeat = 0; repeat < 5; ++repeat) {
        Image mask = sample->blank_mask();
        sample->model.segment(sample->frame(sample->pixels(index).plane()), mask.mask());
        sample->check_mask(mask, index);
      }
    };
    std::thread first(work, this, 0), second(work, &other, 1);
    first.join();
    second.join();
    check_result(0, 0);
    other.check_result(0, 1);
  }
}
