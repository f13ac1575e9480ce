/* Prints a bundle's contract, and its result for a grey frame, as JSON. */
#include <colonformer/colonformer.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static colonformer_status segment_grey(colonformer_model* model,
                                       const colonformer_contract* contract,
                                       colonformer_result* result) {
  const size_t size = contract->rows * contract->row_bytes;
  void* pixels = malloc(size);
  const colonformer_frame frame = {.width = contract->width,
                                   .height = contract->height,
                                   .pixel_format = contract->pixel_format,
                                   .pixels = {pixels, size, contract->row_bytes}};
  if (pixels) memset(pixels, 200, size);
  const colonformer_status status = colonformer_segment(model, &frame, NULL, 1);
  free(pixels);
  return status ? status : colonformer_read_result(model, 0, result);
}

int main(int argc, char** argv) {
  colonformer_model* model = NULL;
  const colonformer_contract* c = NULL;
  colonformer_result result = {0};
  colonformer_status status =
      colonformer_open(argc > 1 ? argv[1] : NULL, COLONFORMER_BACKEND_AUTO, &model);
  if (!status) status = colonformer_get_contract(model, &c);
  if (!status) status = segment_grey(model, c, &result);
  if (status) {
    fprintf(stderr, "%s\n", colonformer_last_error());
  } else {
    printf("{\"version\": \"%s\", \"size\": [%d, %d], \"format\": \"%s\", \"color\": \"%s\", ",
           colonformer_version(), c->width, c->height, c->pixel_format_name, c->color);
    printf("\"input\": [%zu, %zu, %zu], \"crop\": [%d, %d, %d, %d], ", c->batch, c->rows,
           c->row_bytes, c->crop_x, c->crop_y, c->crop_width, c->crop_height);
    printf("\"logits\": [%d, %d], \"threshold\": %g, \"area\": %d}\n", c->logits_height,
           c->logits_width, c->threshold, result.area);
  }
  colonformer_close(model);
  return status;
}
