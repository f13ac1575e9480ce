#include "job.hpp"

#include <cstdint>

#include "messages.hpp"

namespace ctrt {
namespace {

constexpr auto kWrong = COLONFORMER_ERROR_ARGUMENT;
constexpr size_t kMaxStride = INT32_MAX;  // CUDA's limit; it also catches negative strides

template <typename Byte>
Rows<Byte> checked(const Rows<Byte>& rows, size_t size, const char* what, size_t index) {
  if (!rows.data) fail(kWrong, what, " ", index, " has a null data pointer.");
  if (rows.stride < rows.row_bytes) {
    fail(kWrong, what, " ", index, " has a stride of ", rows.stride, " bytes, and a row takes ",
         rows.row_bytes, ". Give the stride in bytes, not pixels.");
  }
  if (rows.stride > kMaxStride) {
    fail(kWrong, what, " ", index, " has a stride that is negative or over ", kMaxStride,
         " bytes.");
  }
  const uint64_t needed = uint64_t{rows.stride} * (rows.count - 1) + rows.row_bytes;
  if (size < needed) {
    fail(kWrong, what, " ", index, " has a size of ", size, " bytes, and ", rows.count,
         " rows with a stride of ", rows.stride, " take ", needed, ".");
  }
  return rows;
}

// Padded rows read as packed ones shear the picture, and the model then finds nothing.
void refuse_hidden_padding(const colonformer_plane& plane, size_t rows, size_t index) {
  const size_t fitting = plane.size / rows;
  if (plane.size % rows == 0 && fitting > plane.stride && fitting < 2 * plane.stride) {
    fail(kWrong, "Frame ", index, " has a stride of ", plane.stride, " bytes, but its size fits ",
         rows, " rows of ", fitting, ". Correct the stride, or give a size of ",
         plane.stride * rows, ".");
  }
}

void add_frame(Job& job, const colonformer_contract& contract, const colonformer_frame& frame,
               size_t index) {
  if (frame.width != contract.width || frame.height != contract.height ||
      frame.pixel_format != contract.pixel_format) {
    fail(kWrong, "Frame ", index, " is ", frame.width, "x", frame.height, " ",
         pixel_format_name(frame.pixel_format), ", and this bundle takes ", contract.width, "x",
         contract.height, " ", contract.pixel_format_name,
         ". Export one for the source with --frame and --pixel-format.");
  }
  const auto add = [&](const colonformer_plane& plane, const char* what, size_t first, size_t end) {
    const size_t offset = (index * contract.rows + first) * contract.row_bytes;
    const Rows<const uint8_t> rows{static_cast<const uint8_t*>(plane.data), plane.stride,
                                   contract.row_bytes, end - first, offset};
    job.planes.push_back(checked(rows, plane.size, what, index));
  };
  if (!frame.chroma.data && !frame.chroma.size && !frame.chroma.stride) {
    add(frame.pixels, "Frame", 0, contract.rows);
    refuse_hidden_padding(frame.pixels, contract.rows, index);
    return;
  }
  if (!has_chroma_plane(frame.pixel_format)) {
    fail(kWrong, "Frame ", index,
         " has a chroma plane, which is for nv12 and p010 only. Set it to zero.");
  }
  const auto height = static_cast<size_t>(contract.height);
  add(frame.pixels, "Frame", 0, height);
  add(frame.chroma, "The chroma plane of frame", height, contract.rows);
}

void add_mask(Job& job, const colonformer_contract& contract, const colonformer_mask& mask,
              size_t index) {
  const auto width = static_cast<size_t>(contract.width);
  const auto height = static_cast<size_t>(contract.height);
  const Rows<uint8_t> rows{mask.data, mask.stride, width, height, index * width * height};
  job.masks.push_back(checked(rows, mask.size, "Mask", index));
}

}  // namespace

Job empty_job(const colonformer_contract& contract) {
  Job job;
  job.planes.reserve(2 * contract.batch);
  job.masks.reserve(contract.batch);
  return job;
}

void fill_job(Job& job, const colonformer_contract& contract, const colonformer_frame* frames,
              const colonformer_mask* masks, size_t count) {
  if (!frames) fail(kWrong, "`frames` is a null pointer.");
  if (count < 1 || count > contract.batch) {
    fail(kWrong, "The count must be from 1 to this bundle's batch, ", contract.batch, ", not ",
         count, ".");
  }
  job.planes.clear();
  job.masks.clear();
  for (size_t index = 0; index < count; ++index) {
    add_frame(job, contract, frames[index], index);
    if (masks) add_mask(job, contract, masks[index], index);
  }
}

}  // namespace ctrt
