#include "common/gpu.cuh"

namespace toolkit::cuda {
namespace {

__global__ void nothing() {}

}  // namespace

void probe(Gpu gpu) { launch(gpu, nothing, 1, kWarp); }

}  // namespace toolkit::cuda
