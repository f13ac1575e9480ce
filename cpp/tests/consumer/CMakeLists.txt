# A separate project, in plain C, that knows only the installed package.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES C)

find_package(colonformer REQUIRED)
add_executable(consumer consumer.c)
target_link_libraries(consumer PRIVATE colonformer::colonformer)
