// Linking allocations.cpp makes a program count every `new`, in every library.
#pragma once

#include <cstddef>

extern thread_local size_t allocations;
