// Whether a bundle's engine can load here. TensorRT itself would not say what is wrong.
#pragma once

#include "bundle.hpp"

namespace ctrt {

struct Gpu {
  std::string name;
  int capability;  // 86 for compute capability 8.6

  std::string str() const;
};

struct EngineLibrary {
  std::string name;     // as in EngineInfo
  std::string version;  // major.minor.patch.build

  std::string str() const;
};

void check_engine_fits(const Bundle& bundle, const std::optional<Gpu>& gpu,
                       const EngineLibrary& library);

}  // namespace ctrt
