// What every CUDA file shares.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "common/half.h"

namespace toolkit::cuda {

constexpr int kWarp = 32;
constexpr unsigned kWholeWarp = 0xffffffff;

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(status) + ".");
}

// Our CUDA runtime is linked statically, so it may not have met torch's device on this thread yet.
inline cudaStream_t stream_of(Gpu gpu) {
  check(cudaSetDevice(gpu.index));
  return cudaStream_t(gpu.stream);
}

// Every grid and block is one-dimensional. No blocks means no work.
template <class... Parameters, class... Args>
void launch(Gpu gpu, void (*kernel)(Parameters...), int64_t blocks, int threads, Args... args) {
  if (blocks == 0) return;
  if (blocks > INT32_MAX) throw std::invalid_argument("The input is too large for one CUDA kernel. Split it.");
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(unsigned(blocks));
  config.blockDim = dim3(unsigned(threads));
  config.stream = stream_of(gpu);
  check(cudaLaunchKernelEx(&config, kernel, args...));
}

__device__ __forceinline__ int64_t thread_index() { return int64_t(blockIdx.x) * blockDim.x + threadIdx.x; }

// How many threads of a warp share `steps` neighbouring reads. It is a power of two, and enough for whole
// memory sectors; beyond that, each thread should have a few steps.
inline int team_size(int64_t steps) {
  int team = 1;
  while (team < kWarp && (team < 8 ? team < steps : 8 * team <= steps)) team *= 2;
  return team;
}

// Gives each thread the totals of its team. The whole warp must call it.
template <class T, int count>
__device__ __forceinline__ void sum_over_team(T (&values)[count], int team) {
  for (int distance = team / 2; distance > 0; distance /= 2) {
#pragma unroll
    for (int k = 0; k < count; ++k) values[k] += __shfl_xor_sync(kWholeWarp, values[k], distance);
  }
}

// What one thread moves with one instruction.
template <class T, int size = 16 / sizeof(T)>
struct alignas(size * sizeof(T)) Packet {
  static constexpr int kSize = size;
  T values[size];
};

// Totals that many threads add to.
template <class T>
struct RealSums {
  T* data;

  __device__ __forceinline__ void add(int64_t index, T value) const { atomicAdd(data + index, value); }
};

// The same as int64 multiples of 1 / *scale. Integer addition is associative, so the result does not
// depend on the order in which threads arrive.
struct IntegerSums {
  unsigned long long* data;
  const double* scale;

  __device__ __forceinline__ void add(int64_t index, double value) const {
    atomicAdd(data + index, (unsigned long long)__double2ll_rn(value * *scale));
  }
};

// Calls body(sums), with integers if there is a `scale`. A kernel is thus compiled for each kind.
template <class T, class Body>
void with_sums(void* data, const double* scale, Body&& body) {
  if (scale) return body(IntegerSums{(unsigned long long*)data, scale});
  body(RealSums<T>{(T*)data});
}

}  // namespace toolkit::cuda
