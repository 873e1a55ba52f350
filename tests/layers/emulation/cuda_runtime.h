// Just enough of CUDA to run the real .cu files on the host, so that their logic is tested without a GPU.
//
// Blocks run one after another in a shuffled order, and their threads are coroutines. One warp runs as
// far ahead as it can before the next starts, so a missing barrier gives a wrong answer. A barrier or a
// warp call that only some threads reach is an error. Timing and the real memory model are not modelled.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <utility>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static

#define CUDART_VERSION 0

struct dim3 {
  unsigned x;
  dim3(unsigned x = 1) : x(x) {}
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

enum cudaError_t { cudaSuccess };
enum cudaMemcpyKind { cudaMemcpyDeviceToHost };
using cudaStream_t = struct Stream*;
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

namespace emulation {
void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& thread);
// Each waits for the rest of its block or warp, and returns what they all offered, by thread or by lane.
const uint64_t* meet_block(uint64_t offer);
const uint64_t* meet_warp(unsigned mask, uint64_t offer);
}  // namespace emulation

template <class... Parameters, class... Args>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...), Args... args) {
  emulation::run_grid(config->gridDim.x, config->blockDim.x, [&] { kernel(args...); });
  return cudaSuccess;
}

inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return "emulated"; }
inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t) {
  std::memcpy(to, from, bytes);
  return cudaSuccess;
}

inline void __syncthreads() { emulation::meet_block(0); }
inline int __syncthreads_or(int flag) {
  const uint64_t* flags = emulation::meet_block(flag != 0);
  return std::memchr(flags, 1, blockDim.x * sizeof *flags) != nullptr;
}

inline unsigned __ballot_sync(unsigned mask, int flag) {
  const uint64_t* flags = emulation::meet_warp(mask, flag != 0);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= unsigned(flags[lane]) << lane;
  return bits;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  uint64_t offer = 0;
  std::memcpy(&offer, &value, sizeof value);
  const uint64_t* offers = emulation::meet_warp(mask, offer);
  std::memcpy(&value, &offers[threadIdx.x % 32 ^ distance], sizeof value);
  return value;
}

template <class T>
T atomicAdd(T* total, T value) {
  return std::exchange(*total, *total + value);
}

inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline long long __double2ll_rn(double value) { return std::llrint(value); }
inline float __double2float_rd(double value) {
  const float near = float(value);
  return near > value ? std::nextafter(near, -INFINITY) : near;
}
inline float __double2float_ru(double value) { return -__double2float_rd(-value); }
