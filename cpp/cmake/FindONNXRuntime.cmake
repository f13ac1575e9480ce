# Finds a release folder or conda-forge's onnxruntime-cpp, and defines ONNXRuntime::ONNXRuntime.
# Their own CMake packages name include folders that do not hold the headers.
include(CheckCXXSourceCompiles)
include(CMakePushCheckState)
include(FindPackageHandleStandardArgs)

set(ort_search "")
if(ONNXRuntime_ROOT)
  set(ort_search PATHS "${ONNXRuntime_ROOT}" NO_DEFAULT_PATH)
endif()
find_path(ONNXRuntime_INCLUDE_DIR onnxruntime_cxx_api.h ${ort_search} NO_CACHE
          PATH_SUFFIXES include include/onnxruntime include/onnxruntime/core/session
                        onnxruntime onnxruntime/core/session)
find_library(ONNXRuntime_LIBRARY onnxruntime ${ort_search} NO_CACHE
             PATH_SUFFIXES lib lib64 "lib/${CMAKE_LIBRARY_ARCHITECTURE}")
find_package_handle_standard_args(ONNXRuntime
  REQUIRED_VARS ONNXRuntime_LIBRARY ONNXRuntime_INCLUDE_DIR)

if(ONNXRuntime_FOUND AND NOT TARGET ONNXRuntime::ONNXRuntime)
  add_library(ONNXRuntime::ONNXRuntime UNKNOWN IMPORTED)
  set_target_properties(ONNXRuntime::ONNXRuntime PROPERTIES
    IMPORTED_LOCATION "${ONNXRuntime_LIBRARY}"
    INTERFACE_INCLUDE_DIRECTORIES "${ONNXRuntime_INCLUDE_DIR}")

  # conda-forge's build may need a newer libstdc++ than the compiler's. Programs must then link
  # the one that comes with it: ONNXRuntime_LIBSTDCXX.
  cmake_path(REPLACE_FILENAME ONNXRuntime_LIBRARY libstdc++.so.6 OUTPUT_VARIABLE ort_libstdcxx)
  if(EXISTS "${ort_libstdcxx}")
    unset(ONNXRuntime_LINKS_ALONE CACHE)  # ONNXRuntime_ROOT may have changed
    cmake_push_check_state(RESET)
    set(CMAKE_REQUIRED_LIBRARIES ONNXRuntime::ONNXRuntime)
    check_cxx_source_compiles("
      #include <onnxruntime_c_api.h>
      int main() { throw OrtGetApiBase(); }" ONNXRuntime_LINKS_ALONE)
    cmake_pop_check_state()
    if(NOT ONNXRuntime_LINKS_ALONE)
      set(ONNXRuntime_LIBSTDCXX "${ort_libstdcxx}")
    endif()
  endif()
endif()
