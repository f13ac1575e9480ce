# libgstcolonformer.so. It sees only the library's public headers.
find_package(Threads REQUIRED)

add_library(gstcolonformer MODULE caps.cpp detector.cpp element.cpp overlay.cpp properties.cpp
                                  stream.cpp)
target_link_libraries(gstcolonformer PRIVATE colonformer PkgConfig::GStreamer Threads::Threads)
target_compile_definitions(gstcolonformer PRIVATE
  PACKAGE="colonformer" COLONFORMER_VERSION="${PROJECT_VERSION}")
set_target_properties(gstcolonformer PROPERTIES INSTALL_RPATH "$ORIGIN/..")
install(TARGETS gstcolonformer DESTINATION "${CMAKE_INSTALL_LIBDIR}/gstreamer-1.0")
