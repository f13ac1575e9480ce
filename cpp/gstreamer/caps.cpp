#include "caps.hpp"

#include <algorithm>
#include <stdexcept>
#include <string_view>
#include <vector>

namespace element {
namespace {

using Names = std::vector<std::string>;

constexpr std::pair<colonformer_pixel_format, GstVideoFormat> kFormats[] = {
    {COLONFORMER_PIXEL_RGB, GST_VIDEO_FORMAT_RGB},
    {COLONFORMER_PIXEL_BGR, GST_VIDEO_FORMAT_BGR},
    {COLONFORMER_PIXEL_RGBA, GST_VIDEO_FORMAT_RGBA},
    {COLONFORMER_PIXEL_RGBA, GST_VIDEO_FORMAT_RGBx},
    {COLONFORMER_PIXEL_BGRA, GST_VIDEO_FORMAT_BGRA},
    {COLONFORMER_PIXEL_BGRA, GST_VIDEO_FORMAT_BGRx},
    {COLONFORMER_PIXEL_UYVY, GST_VIDEO_FORMAT_UYVY},
    {COLONFORMER_PIXEL_YUYV, GST_VIDEO_FORMAT_YUY2},
    {COLONFORMER_PIXEL_NV12, GST_VIDEO_FORMAT_NV12},
    {COLONFORMER_PIXEL_P010, GST_VIDEO_FORMAT_P010_10LE},
    {COLONFORMER_PIXEL_V210, GST_VIDEO_FORMAT_v210},
};
// A bundle fixes the matrix and the range. Of the rest, any ordinary video will do, but not HDR.
constexpr GstVideoTransferFunction kTransfers[] = {
    GST_VIDEO_TRANSFER_BT709,   GST_VIDEO_TRANSFER_BT601,   GST_VIDEO_TRANSFER_SRGB,
    GST_VIDEO_TRANSFER_GAMMA22, GST_VIDEO_TRANSFER_GAMMA28, GST_VIDEO_TRANSFER_SMPTE240M,
    GST_VIDEO_TRANSFER_UNKNOWN};
constexpr GstVideoColorPrimaries kPrimaries[] = {
    GST_VIDEO_COLOR_PRIMARIES_BT709,     GST_VIDEO_COLOR_PRIMARIES_SMPTE170M,
    GST_VIDEO_COLOR_PRIMARIES_BT470BG,   GST_VIDEO_COLOR_PRIMARIES_BT470M,
    GST_VIDEO_COLOR_PRIMARIES_SMPTE240M, GST_VIDEO_COLOR_PRIMARIES_UNKNOWN};

// With no pixel format, all of them.
Names format_names(colonformer_pixel_format wanted = 0) {
  Names names;
  for (const auto& [ours, theirs] : kFormats) {
    if (!wanted || ours == wanted) names.push_back(gst_video_format_to_string(theirs));
  }
  if (names.empty()) throw std::runtime_error("The element is older than the bundle's format.");
  return names;
}

std::string name_of(const GstVideoColorimetry& colorimetry) {
  g_autofree gchar* name = gst_video_colorimetry_to_string(&colorimetry);
  return name ? name : "";
}

Names color_names(std::string_view color) {
  GstVideoColorimetry colorimetry{};
  const std::string standard(color.empty() ? "sRGB" : color.substr(0, color.find('-')));
  if (!gst_video_colorimetry_from_string(&colorimetry, standard.c_str())) {
    throw std::runtime_error("GStreamer does not know the colour standard " + standard + ".");
  }
  if (color.find("full") != color.npos) colorimetry.range = GST_VIDEO_COLOR_RANGE_0_255;
  Names names{name_of(colorimetry)};
  for (const auto transfer : kTransfers) {
    for (const auto primaries : kPrimaries) {
      const std::string name =
          name_of({colorimetry.range, colorimetry.matrix, transfer, primaries});
      if (name != names.front()) names.push_back(name);
    }
  }
  return names;
}

void set_choices(GstCaps* caps, const char* field, const Names& names) {
  if (names.size() == 1) {
    return gst_caps_set_simple(caps, field, G_TYPE_STRING, names.front().c_str(), nullptr);
  }
  GValue list{};
  g_value_init(&list, GST_TYPE_LIST);
  for (const std::string& name : names) {
    GValue item{};
    g_value_set_string(g_value_init(&item, G_TYPE_STRING), name.c_str());
    gst_value_list_append_and_take_value(&list, &item);
  }
  gst_structure_take_value(gst_caps_get_structure(caps, 0), field, &list);
}

bool holds(const Names& names, const std::string& name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

}  // namespace

GstCaps* template_caps() {
  GstCaps* caps = gst_caps_from_string(GST_VIDEO_CAPS_MAKE("RGB"));
  set_choices(caps, "format", format_names());
  // In the other modes a buffer is not a whole frame.
  set_choices(caps, "interlace-mode", {"progressive", "interleaved", "mixed"});
  return caps;
}

GstCaps* bundle_caps(const colonformer_contract& contract) {
  const Names formats = format_names(contract.pixel_format), colors = color_names(contract.color);
  GstCaps* caps = template_caps();
  set_choices(caps, "format", formats);
  set_choices(caps, "colorimetry", colors);
  gst_caps_set_simple(caps, "width", G_TYPE_INT, contract.width, "height", G_TYPE_INT,
                      contract.height, nullptr);
  return caps;
}

bool fits(const GstVideoInfo& info, const colonformer_contract& contract) {
  return info.width == contract.width && info.height == contract.height &&
         holds(format_names(contract.pixel_format), info.finfo->name) &&
         holds(color_names(contract.color), name_of(info.colorimetry));
}

std::string advice(const colonformer_contract& contract) {
  return "The bundle takes format=" + format_names(contract.pixel_format).front() +
         ",width=" + std::to_string(contract.width) + ",height=" + std::to_string(contract.height) +
         ",colorimetry=" + color_names(contract.color).front() +
         ". Export one for the source with --frame, --pixel-format and --color, or put "
         "videoconvert ! videoscale before the element.";
}

}  // namespace element
