// Findings and the alarm at the C boundary. tests/cpp/test_tracking.py checks their answers.
#include <cmath>
#include <cstring>

#include "sample.hpp"

namespace {

struct Raised {
  Raised() {
    polyp.picture = COLONFORMER_PICTURE_PRESENT;
    polyp.view = {0, 0, 100, 100};
    polyp.region_count = 1;
    polyp.regions[0] = {{10, 10, 20, 20}, 300, 0.9f};
    alarm.follow(0, polyp);
    alarm.follow(100, polyp);
    REQUIRE(alarm.read(100).state == COLONFORMER_STATE_POLYP);
  }

  void check_refusal(double time_ms, const colonformer::Findings& findings, const char* cause) {
    check_refused(colonformer_alarm_follow(alarm.get(), time_ms, &findings), cause);
    CHECK(alarm.read(100).state == COLONFORMER_STATE_FAILED);
    alarm.follow(100, polyp);
    CHECK(alarm.read(100).state == COLONFORMER_STATE_POLYP);
  }

  colonformer::Findings polyp{};
  colonformer::Alarm alarm;
};

}  // namespace

TEST_SUITE("alarm") {
  TEST_CASE_FIXTURE(Sample, "each slot has its own findings, and a failed one is not clear") {
    const Image source = pixels(1);
    const Bytes zeros(source.bytes.size());
    const colonformer::Frame frames[] = {frame({zeros.data(), zeros.size(), source.stride}),
                                         frame(source.plane())};
    const int32_t area = model.segment(frames[1]).area;
    const colonformer::Findings alone = model.findings();
    int32_t total = 0;
    for (int32_t index = 0; index < alone.region_count; ++index) total += alone.regions[index].area;
    CHECK(total == area);

    CHECK(colonformer_segment(model.get(), frames, nullptr, 2) == COLONFORMER_ERROR_NOT_FINITE);
    colonformer::Findings findings = model.findings(1);
    CHECK(std::memcmp(&findings, &alone, sizeof alone) == 0);
    check_failure(colonformer_read_findings(model.get(), 0, &findings),
                  COLONFORMER_ERROR_NOT_FINITE, "for frame 0");
    CHECK(findings.region_count == -1);
    colonformer::Alarm alarm;
    alarm.follow(0, findings);
    CHECK(alarm.read(0).state == COLONFORMER_STATE_FAILED);
    check_refused(colonformer_read_findings(model.get(), 2, &findings), "There is no result 2");
  }

  TEST_CASE_FIXTURE(Raised, "null pointers are named, and a failed read is not clear") {
    colonformer::Display display = alarm.read(100);
    check_refused(colonformer_alarm_read(nullptr, 0, &display), "`alarm` is a null");
    CHECK(display.state == COLONFORMER_STATE_FAILED);
    CHECK(display.track_count == 0);
    check_refused(colonformer_alarm_read(alarm.get(), 0, nullptr), "`display` is a null");
    check_refused(colonformer_alarm_follow(nullptr, 0, &polyp), "`alarm` is a null");
    check_refused(colonformer_alarm_open(nullptr, nullptr), "`alarm` is a null");
    check_refused(colonformer_read_findings(nullptr, 0, nullptr), "`findings` is a null");
    check_refused(colonformer_read_findings(nullptr, 0, &polyp), "`model` is a null");
    colonformer_alarm_close(nullptr);
  }

  TEST_CASE_FIXTURE(Raised, "a wrong time is refused, and the alarm carries on") {
    for (const double time_ms : {99.0, double{NAN}, double{INFINITY}}) {
      check_refusal(time_ms, polyp, "Time must not go back");
    }
    CHECK(alarm.read(NAN).state == COLONFORMER_STATE_STALE);
  }

  TEST_CASE_FIXTURE(Raised, "a result that is too old to draw is called late") {
    const colonformer::Display timely = alarm.read(300), late = alarm.read(301);
    CHECK((timely.tracks[0].marked && !timely.late));
    CHECK((!late.tracks[0].marked && late.late));
  }

  TEST_CASE_FIXTURE(Raised, "impossible findings are refused") {
    std::vector<colonformer::Findings> wrong(7, polyp);
    wrong[0] = {};
    wrong[1].region_count = COLONFORMER_MAX_REGIONS + 1;
    wrong[2].region_count = -2;
    wrong[3].picture = 3;
    wrong[4].regions[0].score = NAN;
    wrong[5].regions[0].box.width = INT32_MAX;
    wrong[6].regions[0].area = 0;
    for (const auto& findings : wrong) check_refusal(100, findings, "`findings` has an impossible");
  }

  TEST_CASE("settings that are not numbers are refused") {
    using Settings = colonformer::AlarmSettings;
    for (const auto field : {&Settings::on, &Settings::off, &Settings::min_area, &Settings::on_ms,
                             &Settings::off_ms, &Settings::stale_ms}) {
      Settings settings = COLONFORMER_ALARM_DEFAULTS;
      settings.*field = NAN;
      CHECK_THROWS_AS(colonformer::Alarm{settings}, colonformer::Error);
    }
  }
}
