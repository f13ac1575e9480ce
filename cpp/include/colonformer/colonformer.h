/* Runs a bundle made by ctrt-export: frames in; masks, boxes and an alarm out. See docs/c-api.md.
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
 * For video, give each frame's colonformer_read_findings to colonformer_alarm_follow, and display
 * what colonformer_alarm_read says.
 *
 * Threads: a model or an alarm serves one thread at a time, and may pass from one to another. A
 * call that overlaps another on the same one is refused; closing must never overlap a call.
 * Separate models and alarms are independent.
 *
 * No function throws. The library allocates when a model or an alarm is opened, never per frame.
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
  COLONFORMER_ERROR_KNOWN_ANSWER = 4, /* the model runs here, but gives wrong outputs */
  COLONFORMER_ERROR_NOT_FINITE = 5,   /* NaN or infinite logits: the frame has no mask */
  COLONFORMER_ERROR_RUNTIME = 6       /* CUDA, TensorRT or ONNX Runtime failed, or memory ran out */
};

typedef int32_t colonformer_backend;
enum {
  /* TensorRT if it is built in, the bundle has an engine and there is a GPU; else ONNX Runtime.
   * An engine that fails, or that was built on a GPU and finds none, is an error. */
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
  COLONFORMER_PIXEL_NV12 = 7,
  COLONFORMER_PIXEL_P010 = 8,
  COLONFORMER_PIXEL_V210 = 9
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
  size_t rows;                   /* the height, plus the chroma rows of NV12 and P010 */
  size_t batch;                  /* the most frames in one call */
  /* The part of the frame that the network sees. The mask is 0 outside it. */
  int32_t crop_x, crop_y, crop_width, crop_height;
  int32_t logits_width, logits_height;
  float threshold;             /* the mask is 1 where the probability is at least this, else 0 */
  colonformer_backend backend; /* the one that runs: never AUTO */
  const char* description;     /* "TensorRT 10.3.0.30 on Orin (sm87)" */
  const char* model_sha256;    /* of model.onnx, in hexadecimal */
  int32_t passed_gate;         /* 1 if the latest gate passed and, on TensorRT, ran this engine */
  int32_t interlaced;          /* 1 if the network reads the top field only */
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
  colonformer_plane chroma; /* NV12's or P010's, if it does not follow the luma; else all zero */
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

enum {
  COLONFORMER_MAX_REGIONS = 32,
  COLONFORMER_MAX_TRACKS = 64,
  COLONFORMER_THUMBNAIL_CELLS = 32
};

/* In the frame's pixels. */
typedef struct colonformer_box {
  int32_t x, y, width, height;
} colonformer_box;

/* One 8-connected part of the mask. */
typedef struct colonformer_region {
  colonformer_box box;
  int32_t area; /* in pixels */
  float score;  /* its highest probability */
} colonformer_region;

/* Without a picture, an empty mask does not mean that there is no polyp. */
typedef int32_t colonformer_picture;
enum {
  COLONFORMER_PICTURE_UNKNOWN = 0, /* not checked, as with a version 1 bundle */
  COLONFORMER_PICTURE_MISSING = 1, /* black, a flat colour, test bars or a "no signal" screen */
  COLONFORMER_PICTURE_PRESENT = 2
};

/* What one frame shows. It holds no pointers, so it may be copied or passed to another thread. */
typedef struct colonformer_findings {
  colonformer_picture picture;
  colonformer_box view;                                /* the part that the network saw */
  int32_t region_count;                                /* -1 if the frame gave no result */
  int32_t regions_left_out;                            /* smaller ones that did not fit */
  colonformer_region regions[COLONFORMER_MAX_REGIONS]; /* largest first */
  /* The view's mean levels, 0 to 255, in reading order. Zeros if the picture is unknown. */
  float thumbnail[COLONFORMER_THUMBNAIL_CELLS * COLONFORMER_THUMBNAIL_CELLS];
} colonformer_findings;

/* Follows each polyp from frame to frame, and is up while one has lasted. */
typedef struct colonformer_alarm colonformer_alarm;

typedef struct colonformer_alarm_settings {
  double on;       /* the least score that raises the alarm */
  double off;      /* the least score that keeps it up */
  double min_area; /* for either, the least share of the view that the polyp must cover */
  double on_ms;    /* how long every frame must show the same polyp before the alarm rises */
  double off_ms;   /* how long no frame may show it before its track ends */
  double stale_ms; /* the age at which a result no longer describes the scene; may be INFINITY */
} colonformer_alarm_settings;
#define COLONFORMER_ALARM_DEFAULTS \
  { 0.8, 0.5, 0.001, 100, 500, 500 }

/* Only CLEAR and POLYP mean that detection is working. */
typedef int32_t colonformer_state;
enum {
  COLONFORMER_STATE_FAILED = 0,     /* the latest frame gave no result */
  COLONFORMER_STATE_STALE = 1,      /* there is no recent result */
  COLONFORMER_STATE_NO_PICTURE = 2, /* the latest frame shows no tissue */
  COLONFORMER_STATE_CLEAR = 3,
  COLONFORMER_STATE_POLYP = 4
};

typedef struct colonformer_track {
  int64_t number;      /* from 1, and never used again */
  colonformer_box box; /* where it was last seen */
  double seen_ms;      /* and when */
  double score;        /* its highest probability in the latest frame; 0 if it was not there */
  double area;         /* its share of the view in that frame */
  int32_t confirmed;   /* it has lasted, so it holds the alarm up */
  int32_t marked;      /* draw its box now: it is confirmed, and was seen in the last 200 ms */
} colonformer_track;

typedef struct colonformer_display {
  colonformer_state state;
  /* The latest frame's. While it is UNKNOWN, CLEAR may also be a lost signal. */
  colonformer_picture picture;
  int32_t frozen; /* the picture had not changed for 300 ms. The state takes no account of it */
  int32_t late;   /* the latest result is over 200 ms old, so no polyp would be marked: say so */
  int32_t track_count;
  colonformer_track tracks[COLONFORMER_MAX_TRACKS]; /* oldest first */
  /* The track of each of the latest frame's regions, or 0. */
  int64_t region_tracks[COLONFORMER_MAX_REGIONS];
} colonformer_display;

/* Checks the bundle in `folder`, starts it and runs its known-answer test. On failure, *model is
 * NULL. TensorRT uses this thread's CUDA context or, with none, the first device's primary one. */
COLONFORMER_CHECKED colonformer_status colonformer_open(const char* folder,
                                                        colonformer_backend backend,
                                                        colonformer_model** model);

/* Waits for queued work and frees the model. NULL is allowed.
 * In a forked child it does nothing: the threads and the GPU stayed with the parent. */
COLONFORMER_API void colonformer_close(colonformer_model* model);

COLONFORMER_CHECKED colonformer_status
colonformer_get_contract(const colonformer_model* model, const colonformer_contract** contract);

/* Allocates a frame to capture into: `rows` rows of `row_bytes`, with no padding. With TensorRT it
 * is page-locked, so the GPU reads it with no copy on the host. It lasts until colonformer_close. */
COLONFORMER_CHECKED colonformer_status colonformer_new_frame_buffer(colonformer_model* model,
                                                                    uint8_t** pixels);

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

/* The same for the frame's regions and its picture. It needs no mask. After a failure the findings
 * say that there is no result, and should still go to the alarm. */
COLONFORMER_CHECKED colonformer_status colonformer_read_findings(colonformer_model* model,
                                                                 size_t index,
                                                                 colonformer_findings* findings);

/* One alarm serves one video. NULL `settings` are the defaults. On failure, *alarm is NULL. */
COLONFORMER_CHECKED colonformer_status
colonformer_alarm_open(const colonformer_alarm_settings* settings, colonformer_alarm** alarm);

/* NULL is allowed. */
COLONFORMER_API void colonformer_alarm_close(colonformer_alarm* alarm);

/* Takes a frame's findings, or NULL if it gave no result. `time_ms` is when it was captured, on a
 * clock that never goes back. Time without results neither raises the alarm nor lowers it.
 * If the time or the findings are refused, the state is FAILED until the next frame. */
COLONFORMER_CHECKED colonformer_status colonformer_alarm_follow(
    colonformer_alarm* alarm, double time_ms, const colonformer_findings* findings);

/* What to display at `now_ms`, on the same clock. Ask even when no frame has come.
 * After a failure the state is FAILED, with no tracks. */
COLONFORMER_CHECKED colonformer_status colonformer_alarm_read(colonformer_alarm* alarm,
                                                              double now_ms,
                                                              colonformer_display* display);

/* "clear", "polyp", "stale", "no_picture" or, for any other value, "failed". */
COLONFORMER_API const char* colonformer_state_name(colonformer_state state);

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
