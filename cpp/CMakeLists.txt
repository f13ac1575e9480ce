include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

add_compile_options(-Wall -Wextra -Wpedantic -Wconversion -Wsign-conversion -Wshadow)
# A parent project's -ffast-math would remove the checks for NaN.
add_compile_options(-fno-finite-math-only)
# Regions must round as Python's do, and on Arm the compiler would fuse multiplies with adds.
add_compile_options(-ffp-contract=off)
if(COLONFORMER_WERROR)
  add_compile_options(-Werror)
endif()
if(COLONFORMER_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()

# All but the C boundary, so that tests can reach what the shared library hides.
add_library(colonformer_internal STATIC
  src/alarm.cpp src/bundle.cpp src/engine_fit.cpp src/job.cpp src/known_answer.cpp src/messages.cpp
  src/model.cpp src/picture.cpp src/regions.cpp src/sha256.cpp)
target_include_directories(colonformer_internal PUBLIC include src)
target_link_libraries(colonformer_internal PRIVATE OpenSSL::Crypto nlohmann_json::nlohmann_json)
target_compile_definitions(colonformer_internal PUBLIC
  COLONFORMER_VERSION="${PROJECT_VERSION}"
  COLONFORMER_HAS_TENSORRT=$<BOOL:${TensorRT_FOUND}>
  COLONFORMER_HAS_ONNXRUNTIME=$<BOOL:${ONNXRuntime_FOUND}>)
if(TensorRT_FOUND)
  target_sources(colonformer_internal PRIVATE
    src/cache_file.cpp src/cuda_driver.cpp src/tensorrt_backend.cpp src/tensorrt_engine.cpp)
  target_link_libraries(colonformer_internal PUBLIC TensorRT::TensorRT ${CMAKE_DL_LIBS})
endif()
if(ONNXRuntime_FOUND)
  target_sources(colonformer_internal PRIVATE src/onnx_backend.cpp src/onnx_session.cpp)
  target_link_libraries(colonformer_internal PUBLIC ONNXRuntime::ONNXRuntime)
endif()

add_library(colonformer SHARED src/api.cpp)
add_library(colonformer::colonformer ALIAS colonformer)
target_include_directories(colonformer PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(colonformer PRIVATE colonformer_internal PUBLIC ${ONNXRuntime_LIBSTDCXX})
target_link_options(colonformer PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/src/exports.map")
# Before 1.0, a minor release may change the ABI.
set_target_properties(colonformer PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/src/exports.map")

add_executable(colonformer-segment example/segment.cpp)
target_link_libraries(colonformer-segment PRIVATE colonformer)
file(RELATIVE_PATH bin_to_lib "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
set_target_properties(colonformer-segment PROPERTIES INSTALL_RPATH "$ORIGIN/${bin_to_lib}")

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/colonformer")
install(TARGETS colonformer EXPORT colonformer)
install(TARGETS colonformer-segment)
install(DIRECTORY include/ TYPE INCLUDE)
install(EXPORT colonformer NAMESPACE colonformer:: FILE colonformerConfig.cmake
        DESTINATION "${package_folder}")
write_basic_package_version_file(colonformerConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/colonformerConfigVersion.cmake"
        DESTINATION "${package_folder}")

# Relative paths keep the file right under `cmake --install --prefix`.
file(RELATIVE_PATH pc_to_include
     "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
if(ONNXRuntime_LIBSTDCXX)
  cmake_path(GET ONNXRuntime_LIBSTDCXX PARENT_PATH libstdcxx_folder)
  set(pc_libstdcxx "\"${ONNXRuntime_LIBSTDCXX}\" \"-Wl,-rpath,${libstdcxx_folder}\"")
endif()
configure_file(cmake/colonformer.pc.in colonformer.pc @ONLY)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/colonformer.pc"
        DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")

if(TARGET PkgConfig::GStreamer)
  add_subdirectory(gstreamer)
endif()
if(COLONFORMER_TESTS)
  add_subdirectory(tests)
endif()
