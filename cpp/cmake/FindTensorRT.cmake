# Finds TensorRT or TensorRT-RTX, and defines TensorRT::TensorRT.
# With TensorRT_ROOT it looks only there, and it caches nothing, so that
# two releases are never mixed.
include(FindPackageHandleStandardArgs)

set(trt_search "")
if(TensorRT_ROOT)
  set(trt_search PATHS "${TensorRT_ROOT}" NO_DEFAULT_PATH)
endif()
find_path(TensorRT_INCLUDE_DIR NvInferRuntime.h ${trt_search} NO_CACHE
          PATH_SUFFIXES include "include/${CMAKE_LIBRARY_ARCHITECTURE}")

if(TensorRT_INCLUDE_DIR)
  file(READ "${TensorRT_INCLUDE_DIR}/NvInferVersion.h" trt_header)
  foreach(part MAJOR MINOR)
    string(REGEX MATCH "#define (NV_TENSORRT_${part}|TRT_${part}_[A-Z]+) +([0-9]+)" _ "${trt_header}")
    set(trt_${part} "${CMAKE_MATCH_2}")
  endforeach()
  set(TensorRT_VERSION "${trt_MAJOR}.${trt_MINOR}")
  if(trt_header MATCHES "#define TRT_MAJOR_RTX")
    set(trt_names libtensorrt_rtx.so.${trt_MAJOR})
  elseif(TensorRT_VERSION VERSION_GREATER_EQUAL 10.3 AND TensorRT_VERSION VERSION_LESS 12)
    set(trt_names libnvinfer.so.${trt_MAJOR} libnvinfer_lean.so.${trt_MAJOR})
  else()
    set(trt_reason "TensorRT ${TensorRT_VERSION} is not supported: use 10.3 to 11.x.")
  endif()
endif()
if(trt_names)
  list(JOIN trt_names " or " trt_choices)
  set(trt_reason "The headers need ${trt_choices}, and the CUDA toolkit (CUDAToolkit_ROOT).")
  find_library(TensorRT_LIBRARY NAMES ${trt_names} ${trt_search} NO_CACHE
               PATH_SUFFIXES lib lib64 "lib/${CMAKE_LIBRARY_ARCHITECTURE}")
  find_package(CUDAToolkit 12 QUIET)
endif()

find_package_handle_standard_args(TensorRT
  REQUIRED_VARS TensorRT_LIBRARY TensorRT_INCLUDE_DIR CUDAToolkit_FOUND
  VERSION_VAR TensorRT_VERSION
  REASON_FAILURE_MESSAGE "${trt_reason}")

if(TensorRT_FOUND AND NOT TARGET TensorRT::TensorRT)
  add_library(TensorRT::TensorRT UNKNOWN IMPORTED)
  set_target_properties(TensorRT::TensorRT PROPERTIES
    IMPORTED_LOCATION "${TensorRT_LIBRARY}"
    INTERFACE_INCLUDE_DIRECTORIES "${TensorRT_INCLUDE_DIR};${CUDAToolkit_INCLUDE_DIRS}")
  if(TensorRT_LIBRARY MATCHES "nvinfer_lean")
    message(STATUS "The lean runtime loads only version-compatible engines, which ctrt-build "
                   "does not make. Use the full libnvinfer on a device.")
  endif()
endif()
