#include "common/gpu.cuh"

namespace toolkit::cuda {
namespace {

__global__ void nothing() {}

}  // namespace

std::string version() {
  return std::to_string(CUDART_VERSION / 1000) + "." + std::to_string(CUDART_VERSION % 1000 / 10);
}

void probe(Gpu gpu) { launch(gpu, nothing, 1, kWarp); }

}  // namespace toolkit::cuda
