// Gives C's answers to the cases of tests/tracking.py, and fails if it allocates for any of them.
// Usage: colonformer-follow regions|picture|alarm < CASE.json
//        colonformer-follow video BUNDLE FRAME_MS OUTPUTS < FRAMES.raw
// It prints a line of JSON for each frame. OUTPUTS takes each frame's logits and thumbnail.
#include <colonformer/colonformer.hpp>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>

#include "allocations.hpp"
#include "picture.hpp"
#include "regions.hpp"

namespace {

using nlohmann::json;

template <typename Work>
void without_allocating(const Work& work) {
  const size_t before = allocations;
  work();
  if (allocations != before) throw std::runtime_error("The library allocated for a frame.");
}

json to_json(const colonformer_box& box) { return {box.x, box.y, box.width, box.height}; }
colonformer_box to_box(const json& box) { return {box.at(0), box.at(1), box.at(2), box.at(3)}; }

json to_json(const colonformer::Findings& findings) {
  json regions = json::array();
  for (int32_t index = 0; index < findings.region_count; ++index) {
    const auto& [box, area, score] = findings.regions[index];
    regions.push_back({to_json(box), area, score});
  }
  return {{"regions", regions}, {"left_out", findings.regions_left_out}};
}

json to_json(const colonformer::Display& display) {
  json tracks = json::array();
  for (int32_t index = 0; index < display.track_count; ++index) {
    const auto& [number, box, seen_ms, score, area, confirmed, marked] = display.tracks[index];
    tracks.push_back({number, to_json(box), seen_ms, area, confirmed != 0, marked != 0, score});
  }
  return {{"state", colonformer_state_name(display.state)},
          {"picture", json{nullptr, false, true}.at(static_cast<size_t>(display.picture))},
          {"frozen", display.frozen != 0},
          {"tracks", tracks},
          {"numbers", display.region_tracks}};
}

void find_regions(const json& given) {
  const colonformer_box view = to_box(given.at("view"));
  colonformer::Contract contract{};
  contract.crop_x = view.x;
  contract.crop_y = view.y;
  contract.crop_width = view.width;
  contract.crop_height = view.height;
  contract.logits_height = given.at("shape").at(0);
  contract.logits_width = given.at("shape").at(1);
  contract.threshold = given.at("threshold");
  ctrt::RegionFinder finder(contract);
  for (const json& frame : given.at("frames")) {
    const auto logits = frame.get<std::vector<float>>();
    colonformer::Findings findings{};
    without_allocating([&] { finder.find(logits.data(), findings); });
    std::cout << to_json(findings) << '\n';
  }
}

void judge_pictures(const json& given) {
  for (const json& frame : given) {
    std::cout << json(ctrt::has_picture(frame.get<std::vector<float>>().data())) << '\n';
  }
}

void sound_alarm(const json& given) {
  colonformer::AlarmSettings settings = COLONFORMER_ALARM_DEFAULTS;
  for (auto [name, field] : {std::pair{"on", &settings.on},
                             {"off", &settings.off},
                             {"min_area", &settings.min_area},
                             {"on_ms", &settings.on_ms},
                             {"off_ms", &settings.off_ms},
                             {"stale_ms", &settings.stale_ms}}) {
    *field = given.at("settings").value(name, *field);
  }
  colonformer::Alarm alarm(settings);
  for (const json& step : given.at("steps")) {
    const double time_ms = step.at("time_ms");
    const std::string kind = step.at("kind");
    colonformer::Findings findings{};
    findings.view = to_box(given.at("view"));
    findings.picture = kind == "tissue"  ? COLONFORMER_PICTURE_PRESENT
                       : kind == "black" ? COLONFORMER_PICTURE_MISSING
                                         : COLONFORMER_PICTURE_UNKNOWN;
    std::fill_n(findings.thumbnail, ctrt::kThumbnailSize, step.at("level").get<float>());
    for (const json& region : step.at("regions")) {
      if (findings.region_count == COLONFORMER_MAX_REGIONS) break;
      findings.regions[findings.region_count++] = {to_box(region.at(0)), region.at(1),
                                                   region.at(2)};
    }
    const bool fails = kind == "failure", waits = kind == "wait";
    colonformer::Display display;
    without_allocating([&] {
      if (fails) alarm.fail(time_ms);
      if (!fails && !waits) alarm.follow(time_ms, findings);
      display = alarm.read(time_ms);
    });
    std::cout << to_json(display) << '\n';
  }
}

void follow_video(const char* bundle, double frame_ms, const char* outputs_name) {
  colonformer::Segmenter model(bundle);
  colonformer::Alarm alarm;
  const colonformer::Contract& contract = model.contract();
  const colonformer_plane plane{model.new_frame_buffer(), contract.rows * contract.row_bytes,
                                contract.row_bytes};
  std::vector<float> logits(static_cast<size_t>(contract.logits_width * contract.logits_height));
  std::ofstream outputs(outputs_name, std::ios::binary);
  for (int index = 0; std::fread(const_cast<void*>(plane.data), plane.size, 1, stdin); ++index) {
    model.segment({contract.width, contract.height, contract.pixel_format, plane, {}});
    colonformer::Findings findings;
    colonformer::Display display;
    without_allocating([&] {
      findings = model.findings();
      alarm.follow(index * frame_ms, findings);
      display = alarm.read(index * frame_ms);
    });
    json line = to_json(findings);
    line.update(to_json(display));
    std::cout << line << '\n';
    model.read_logits(logits.data(), logits.size());
    outputs.write(reinterpret_cast<const char*>(logits.data()),
                  static_cast<std::streamsize>(logits.size() * sizeof(float)));
    outputs.write(reinterpret_cast<const char*>(findings.thumbnail), sizeof findings.thumbnail);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string mode = argc > 1 ? argv[1] : "";
  if (mode == "regions") {
    find_regions(json::parse(stdin));
  } else if (mode == "picture") {
    judge_pictures(json::parse(stdin));
  } else if (mode == "alarm") {
    sound_alarm(json::parse(stdin));
  } else if (mode == "video" && argc == 5) {
    follow_video(argv[2], std::stod(argv[3]), argv[4]);
  } else {
    throw std::runtime_error("The top of cpp/tests/follow.cpp has the usage.");
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
