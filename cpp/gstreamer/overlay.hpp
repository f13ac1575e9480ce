// Draws straight into a frame's own pixel format, and touches no other pixel.
#pragma once

#include <colonformer/colonformer.h>
#include <gst/video/video.h>

namespace element {

// A green outline round the box.
void draw_marker(GstVideoFrame& frame, const colonformer_box& box);
// An amber square in the top left corner.
void draw_corner_mark(GstVideoFrame& frame, bool filled);

}  // namespace element
