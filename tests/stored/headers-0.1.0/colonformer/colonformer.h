/* Runs a bundle made by ctrt-export: frames in, polyp masks out. See docs/c-api.md.
 *
 *   colonformer_model* model;
 *   if (colonformer_open("bundles/L-fp16-1920x1080-uyvy", COLONFORMER_BACKEND_TENSORRT, &model))
 *     return fail(colonformer_last_error());
 *
 *   colonformer_frame frame = {1920, 1080, COLONFORMER_PIXEL_UYVY, {pixels, size, stride}, {0}};
 *   colonformer_mask mask = {mask_bytes, 1920 * 1080, 1920};
 *   colonformer_result result;
 *   if (colonformer_segment(model, &frame, &mask, 1) || colonformer_read_result(model, 0, &result))
 *     return fail(colonformer_last_error());
 *   colonformer_close(model);
 *
 * Threads: a model serves one thread at a time, and may pass from one thread to another. A call
 * that overlaps another on the same model is refused; colonformer_close must never overlap one.
 * Separate models are independent.
 *
 * No function throws. The library allocates its buffers when a model is opened, never per frame.
 * (ONNX Runtime itself does allocate as it runs.)
 */
#ifndef COLONFORMER_COLONFORMER_H
#define COLONFORMER_COLONFORMER_H

#include <stddef.h>
#include <stdint.h>

#define COLONFORMER_API __attribute__((visibility("default")))
/* An ignored failure would read as "no polyp". */
#define COLONFORMER_CHECKED COLONFORMER_API __attribute__((warn_unused_result))

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t colonformer_status;
enum {
  COLONFORMER_OK = 0,
  COLONFORMER_ERROR_ARGUMENT = 1,     /* a null pointer, a wrong size, a call out of turn */
  COLONFORMER_ERROR_BUNDLE = 2,       /* missing, damaged, too new, untrained or failed its gate */
  COLONFORMER_ERROR_UNAVAILABLE = 3,  /* no GPU, no such backend, an engine for another machine */
  COLONFORMER_ERROR_KNOWN_ANSWER = 4, /* the model runs here, but gives wrong logits */
  COLONFORMER_ERROR_NOT_FINITE = 5,   /* NaN or infinite logits: the frame has no mask */
  COLONFORMER_ERROR_RUNTIME = 6       /* CUDA, TensorRT or ONNX Runtime failed, or memory ran out */
};

typedef int32_t colonformer_backend;
enum {
  /* TensorRT if it is built in, the bundle has an engine and there is a GPU; else ONNX Runtime.
   * An engine that fails is an error, never a reason to use the CPU. */
  COLONFORMER_BACKEND_AUTO = 0,
  COLONFORMER_BACKEND_TENSORRT = 1, /* or TensorRT-RTX, whichever the library was built with */
  COLONFORMER_BACKEND_ONNXRUNTIME = 2
};

typedef int32_t colonformer_pixel_format;
enum {
  COLONFORMER_PIXEL_RGB = 1,
  COLONFORMER_PIXEL_BGR = 2,
  COLONFORMER_PIXEL_RGBA = 3,
  COLONFORMER_PIXEL_BGRA = 4,
  COLONFORMER_PIXEL_UYVY = 5,
  COLONFORMER_PIXEL_YUYV = 6,
  COLONFORMER_PIXEL_NV12 = 7
};

typedef int32_t colonformer_log_level;
enum { COLONFORMER_LOG_ERROR = 0, COLONFORMER_LOG_WARNING = 1, COLONFORMER_LOG_INFO = 2 };

typedef struct colonformer_model colonformer_model;

/* What an open model takes and gives. The model owns it; later releases may add to its end. */
typedef struct colonformer_contract {
  int32_t width, height; /* of frames and masks */
  colonformer_pixel_format pixel_format;
  const char* pixel_format_name; /* "uyvy" */
  const char* color;             /* "bt709-limited"; "" for the RGB formats */
  size_t row_bytes;              /* the least stride */
  size_t rows;                   /* the height, plus NV12's chroma rows */
  size_t batch;                  /* the most frames in one call */
  /* The part of the frame that the network sees. The mask is 0 outside it. */
  int32_t crop_x, crop_y, crop_width, crop_height;
  int32_t logits_width, logits_height;
  float threshold;             /* the mask is 1 where the probability is at least this, else 0 */
  colonformer_backend backend; /* the one that runs: never AUTO */
  const char* description;     /* "TensorRT 10.3.0.30 on Orin (sm87)" */
} colonformer_contract;

typedef struct colonformer_plane {
  const void* data;
  size_t size;   /* bytes that may be read; the last row needs no padding */
  size_t stride; /* bytes from the start of one row to the start of the next */
} colonformer_plane;

/* State what the source really gives: a frame that differs from the contract is refused. */
typedef struct colonformer_frame {
  int32_t width, height;
  colonformer_pixel_format pixel_format;
  colonformer_plane pixels;
  colonformer_plane chroma; /* for NV12 whose chroma does not follow its luma; else all zero */
} colonformer_frame;

/* One byte per pixel of the frame: 1 on polyps, else 0. Padding is left as it is. */
typedef struct colonformer_mask {
  uint8_t* data;
  size_t size;
  size_t stride;
} colonformer_mask;

typedef struct colonformer_result {
  float score;  /* the highest probability in the frame */
  int32_t area; /* the number of polyp pixels */
} colonformer_result;

/* Checks the bundle in `folder`, starts it and runs its known-answer test. On failure, *model is
 * NULL. TensorRT uses this thread's CUDA context or, with none, the first device's primary one. */
COLONFORMER_CHECKED colonformer_status colonformer_open(const char* folder,
                                                        colonformer_backend backend,
                                                        colonformer_model** model);

/* Waits for queued work and frees the model. NULL is allowed. */
COLONFORMER_API void colonformer_close(colonformer_model* model);

COLONFORMER_CHECKED colonformer_status
colonformer_get_contract(const colonformer_model* model, const colonformer_contract** contract);

/* Segments `count` frames (1 to the batch) in host memory, and returns when they are done.
 * `masks` holds `count` masks, or is NULL to skip copying them. After a failure they mean nothing.
 */
COLONFORMER_CHECKED colonformer_status colonformer_segment(colonformer_model* model,
                                                           const colonformer_frame* frames,
                                                           const colonformer_mask* masks,
                                                           size_t count);

/* The same for GPU memory, on TensorRT only. Queues the work on `stream` (a cudaStream_t or
 * CUstream; NULL is the legacy default stream), and returns without waiting for it. It does wait
 * for the model's previous call. Keep the memory valid until the stream has passed the work.
 * Trust a mask only once colonformer_read_result has succeeded for it. */
COLONFORMER_CHECKED colonformer_status colonformer_enqueue(colonformer_model* model,
                                                           const colonformer_frame* frames,
                                                           const colonformer_mask* masks,
                                                           size_t count, void* stream);

/* Waits for the last call to segment or enqueue, and reads the result of its frame `index`. */
COLONFORMER_CHECKED colonformer_status colonformer_read_result(colonformer_model* model,
                                                               size_t index,
                                                               colonformer_result* result);

/* The same for the network's own small map, which covers the crop.
 * `count` must be logits_width * logits_height. */
COLONFORMER_CHECKED colonformer_status colonformer_read_logits(colonformer_model* model,
                                                               size_t index, float* logits,
                                                               size_t count);

/* The cause of this thread's last failure, or "". It lasts until the thread's next failure. */
COLONFORMER_API const char* colonformer_last_error(void);

/* One callback serves the process. It may be called on any thread, one call at a time, and must
 * not call this library. NULL restores the default, which prints errors and warnings to stderr. */
typedef void (*colonformer_log_callback)(colonformer_log_level level, const char* message,
                                         void* user);
COLONFORMER_API void colonformer_set_log_callback(colonformer_log_callback callback, void* user);

/* 1 if the library was built with `backend`, else 0. */
COLONFORMER_API int colonformer_has_backend(colonformer_backend backend);

/* "0.1.0" */
COLONFORMER_API const char* colonformer_version(void);

#ifdef __cplusplus
}
#endif

#endif
