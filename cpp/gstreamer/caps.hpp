// A bundle's frame, in GStreamer's terms.
#pragma once

#include <colonformer/colonformer.h>
#include <gst/video/video.h>

#include <string>

namespace element {

// What some bundle could take.
GstCaps* template_caps();
// What this one takes. The usual spelling comes first, so that converters choose it.
GstCaps* bundle_caps(const colonformer_contract& contract);
// For caps that leave the colour standard out, this judges GStreamer's default for their size.
bool fits(const GstVideoInfo& info, const colonformer_contract& contract);
// What the bundle takes, and how to supply it.
std::string advice(const colonformer_contract& contract);

}  // namespace element
