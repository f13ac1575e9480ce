# The C and C++ library. docs/c-api.md lists the options.
cmake_minimum_required(VERSION 3.22)

file(STRINGS colonformer_trt/__init__.py version_line REGEX "^__version__ = " LIMIT_COUNT 1)
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(colonformer VERSION ${version} LANGUAGES CXX
        DESCRIPTION "Runs ColonFormer polyp segmentation bundles")

option(COLONFORMER_WERROR "Treat warnings as errors" OFF)
option(COLONFORMER_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
option(COLONFORMER_TESTS "Build the programs that tests/cpp runs (needs doctest)" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()
list(PREPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cpp/cmake")

# A folder that the user names must work; otherwise each backend is built if it is found.
foreach(backend TensorRT ONNXRuntime)
  if(NOT ${backend}_ROOT)
    set(${backend}_ROOT "$ENV{${backend}_ROOT}")
  endif()
  if(${backend}_ROOT)
    get_filename_component(${backend}_ROOT "${${backend}_ROOT}" ABSOLUTE)
    find_package(${backend} MODULE REQUIRED)
  else()
    find_package(${backend} MODULE QUIET)
  endif()
endforeach()

if(TensorRT_FOUND)
  message(STATUS "TensorRT backend: built, with ${TensorRT_VERSION} headers and ${TensorRT_LIBRARY}")
else()
  message(STATUS "TensorRT backend: not built (needs TensorRT_ROOT and the CUDA toolkit)")
endif()
if(ONNXRuntime_FOUND)
  message(STATUS "ONNX Runtime backend: built, with ${ONNXRuntime_LIBRARY}")
else()
  message(STATUS "ONNX Runtime backend: not built (needs ONNXRuntime_ROOT)")
endif()
if(NOT TensorRT_FOUND AND NOT ONNXRuntime_FOUND)
  message(FATAL_ERROR "No backend was found. Give -DTensorRT_ROOT=FOLDER, or "
                      "-DONNXRuntime_ROOT=FOLDER to run on the CPU. See docs/c-api.md.")
endif()

find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(nlohmann_json 3.10 REQUIRED)

add_subdirectory(cpp)
