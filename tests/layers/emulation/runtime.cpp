// The scheduler behind cuda_runtime.h, and an entry point for ctypes to each kernel.
#include <cuda_runtime.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <random>
#include <stdexcept>
#include <tuple>
#include <vector>

#include "ops/kernels.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulation {
namespace {

enum State { ready, at_warp_call, at_barrier, finished };

constexpr int kMostThreads = 1024, kStackBytes = 1 << 16;
char stacks[kMostThreads][kStackBytes];
ucontext_t scheduler, contexts[kMostThreads];
State states[kMostThreads];
uint64_t offers[kMostThreads], received[kMostThreads];
const std::function<void()>* body;
std::mt19937 generator;

std::vector<unsigned> shuffled(unsigned count) {
  std::vector<unsigned> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), generator);
  return order;
}

void wait(State state, uint64_t offer) {
  states[threadIdx.x] = state, offers[threadIdx.x] = offer;
  swapcontext(&contexts[threadIdx.x], &scheduler);
}

// Lets `count` threads go on if they all wait in `state`. Returns false if none does.
bool release(unsigned first, unsigned count, State state) {
  const unsigned waiting = std::count(states + first, states + first + count, state);
  if (waiting == 0) return false;
  if (waiting != count) throw std::logic_error("only some threads reached a barrier or a warp call");
  std::fill_n(states + first, count, ready);
  std::copy_n(offers + first, count, received + first);
  return true;
}

// A thread's coroutine is made once, and serves every block.
void serve() {
  for (;;) (*body)(), wait(finished, 0);
}

}  // namespace

void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& thread) {
  if (blocks == 0 || threads == 0 || threads > kMostThreads || threads % 32) throw std::logic_error("bad launch");
  gridDim = blocks, blockDim = threads, body = &thread;
  for (unsigned t = 0; t < threads; ++t) {
    getcontext(&contexts[t]);
    contexts[t].uc_stack.ss_sp = stacks[t], contexts[t].uc_stack.ss_size = kStackBytes;
    makecontext(&contexts[t], serve, 0);
  }
  const std::vector<unsigned> lanes = shuffled(32);
  for (const unsigned block : shuffled(blocks)) {
    blockIdx = block;
    std::fill_n(states, threads, ready);
    do {
      for (const unsigned warp : shuffled(threads / 32)) {
        do {
          for (const unsigned lane : lanes) {
            threadIdx = 32 * warp + lane;
            if (states[threadIdx.x] == ready) swapcontext(&scheduler, &contexts[threadIdx.x]);
          }
        } while (release(32 * warp, 32, at_warp_call));
      }
    } while (release(0, threads, at_barrier));
  }
}

const uint64_t* meet_block(uint64_t offer) { return wait(at_barrier, offer), received; }

const uint64_t* meet_warp(unsigned mask, uint64_t offer) {
  if (mask != 0xffffffff) std::abort();
  return wait(at_warp_call, offer), received + threadIdx.x / 32 * 32;
}

// Arguments come as 8-byte words: one for a number or an address, and several for a shape.
template <class T>
T take(const int64_t*& words) {
  T value;
  if constexpr (sizeof(T) < 8)
    value = T(*words++);
  else
    std::memcpy(&value, words, sizeof value), words += sizeof value / 8;
  return value;
}

template <class Result, class... Args>
int64_t call(Result (*kernel)(toolkit::Gpu, Args...), const int64_t* words, int count) try {
  const int64_t* end = words + count;
  const std::tuple<toolkit::Gpu, Args...> args{toolkit::Gpu{}, take<Args>(words)...};
  if (words != end) throw std::logic_error("wrong number of arguments");
  if constexpr (std::is_void_v<Result>)
    return std::apply(kernel, args), 0;
  else
    return std::apply(kernel, args);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return -1;
}

}  // namespace emulation

#define EXPORT(name)                                           \
  extern "C" int64_t name(const int64_t* words, int count) {   \
    return emulation::call(toolkit::cuda::name, words, count); \
  }
TOOLKIT_CUDA_KERNELS(EXPORT)
