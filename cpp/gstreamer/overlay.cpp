#include "overlay.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace element {
namespace {

struct Rgb {
  double red, green, blue;
};
constexpr Rgb kGreen{0, 1, 0}, kAmber{1, 0.75, 0};

// A colour's components, in the frame's own colour standard and depth.
using Ink = std::array<guint32, 3>;

struct Edges {
  int left, top, right, bottom;
};

Ink ink_for(const GstVideoInfo& info, const Rgb& color) {
  std::array<double, 3> parts{color.red, color.green, color.blue};
  if (double red = 0, blue = 0;
      gst_video_color_matrix_get_Kr_Kb(info.colorimetry.matrix, &red, &blue)) {
    const double luma = red * color.red + (1 - red - blue) * color.green + blue * color.blue;
    parts = {luma, (color.blue - luma) / (2 - 2 * blue), (color.red - luma) / (2 - 2 * red)};
  }
  gint offset[GST_VIDEO_MAX_COMPONENTS], scale[GST_VIDEO_MAX_COMPONENTS];
  gst_video_color_range_offsets(info.colorimetry.range, info.finfo, offset, scale);
  Ink ink;
  for (size_t part = 0; part < ink.size(); ++part) {
    ink[part] = static_cast<guint32>(std::lround(offset[part] + scale[part] * parts[part]));
  }
  return ink;
}

// v210 is U, Y, V, Y like UYVY, with three 10-bit samples in each 32-bit word.
void fill_v210(GstVideoFrame& frame, const Edges& area, const Ink& ink) {
  const guint32 samples[] = {ink[1], ink[0], ink[2], ink[0]};
  for (int y = area.top; y < area.bottom; ++y) {
    guint8* row = static_cast<guint8*>(frame.data[0]) + ptrdiff_t{y} * frame.info.stride[0];
    for (int sample = 2 * area.left; sample < 2 * area.right; ++sample) {
      guint8* word = row + sample / 3 * 4;
      const int shift = sample % 3 * 10;
      const guint32 others = GST_READ_UINT32_LE(word) & ~(0x3FFu << shift);
      GST_WRITE_UINT32_LE(word, others | samples[sample % 4] << shift);
    }
  }
}

void fill(GstVideoFrame& frame, const Edges& area, const Ink& ink) {
  const GstVideoFormatInfo& format = *frame.info.finfo;
  if (format.format == GST_VIDEO_FORMAT_v210) return fill_v210(frame, area, ink);
  // Alpha too: a marker must show on a frame whose fourth byte is 0.
  for (size_t part = 0; part < format.n_components; ++part) {
    const guint plane = format.plane[part], across = format.w_sub[part], down = format.h_sub[part];
    const guint32 value = part < ink.size() ? ink[part] << format.shift[part] : 255;
    const ptrdiff_t step = format.pixel_stride[part], stride = frame.info.stride[plane];
    const bool wide = format.depth[part] > 8;
    // GStreamer 1.22 lists P010's V as one byte after its U, and it is two.
    const guint offset = wide && part == 2 ? 2 : format.poffset[part];
    guint8* const first = static_cast<guint8*>(frame.data[plane]) + offset;
    for (int y = area.top >> down; y < area.bottom >> down; ++y) {
      for (int x = area.left >> across; x < area.right >> across; ++x) {
        guint8* sample = first + y * stride + x * step;
        sample[0] = static_cast<guint8>(value);
        if (wide) sample[1] = static_cast<guint8>(value >> 8);
      }
    }
  }
}

// Edges lie on multiples of this, so that no pixel outside a line shares chroma with it, and both
// fields of an interlaced frame show it.
int grid(const GstVideoInfo& info) {
  return info.finfo->h_sub[1] && GST_VIDEO_INFO_IS_INTERLACED(&info) ? 4 : 2;
}

// 4 pixels at 1080p.
int line_width(const GstVideoInfo& info) {
  return grid(info) * std::max(1, info.height / 270 / grid(info));
}

// The line lies inside `outer`, which is first cut to the frame.
void outline(GstVideoFrame& frame, const Edges& outer, int line, const Rgb& color) {
  const Ink ink = ink_for(frame.info, color);
  const int left = std::max(outer.left, 0), right = std::min(outer.right, frame.info.width);
  const int top = std::max(outer.top, 0), bottom = std::min(outer.bottom, frame.info.height);
  fill(frame, {left, top, right, std::min(top + line, bottom)}, ink);
  fill(frame, {left, std::max(bottom - line, top), right, bottom}, ink);
  fill(frame, {left, top, std::min(left + line, right), bottom}, ink);
  fill(frame, {std::max(right - line, left), top, right, bottom}, ink);
}

}  // namespace

void draw_marker(GstVideoFrame& frame, const colonformer_box& box) {
  const int step = grid(frame.info), line = line_width(frame.info);
  const auto before = [&](int edge) { return edge / step * step - line; };
  const auto after = [&](int edge) { return (edge + step - 1) / step * step + line; };
  const Edges outer{before(box.x), before(box.y), after(box.x + box.width),
                    after(box.y + box.height)};
  outline(frame, outer, line, kGreen);
}

void draw_corner_mark(GstVideoFrame& frame, bool filled) {
  const int line = line_width(frame.info);
  outline(frame, {4 * line, 4 * line, 16 * line, 16 * line}, filled ? 6 * line : line, kAmber);
}

}  // namespace element
