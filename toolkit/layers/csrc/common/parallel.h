// One pool of threads for all cores. It survives fork, and may be called from several threads at once.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

#include "common/device.h"

namespace toolkit {

// Calls task(i, slot) for each i in [0, count), in no fixed order, on at most `threads` threads.
// `slot` is in [0, threads) and no two running tasks share one, so it can index scratch memory.
// If tasks throw, the exception of the lowest i is rethrown, as a serial loop would.
void parallel_tasks(int64_t count, int threads, const std::function<void(int64_t, int)>& task);

// The same for tensor operations, which borrow the process's OpenMP threads if it has any. Those spin
// for a while after each torch operation, so threads of our own would have to fight them for the cores.
void parallel_tasks(int64_t count, Cpu cpu, const std::function<void(int64_t, int)>& task);

// Calls body(begin, end, slot) on consecutive ranges of `grain` items that cover [0, count).
template <class Threads, class Body>
void parallel_for(int64_t count, int64_t grain, Threads threads, Body&& body) {
  grain = std::max<int64_t>(grain, 1);
  parallel_tasks((count + grain - 1) / grain, threads,
                 [&](int64_t i, int slot) { body(i * grain, std::min(count, (i + 1) * grain), slot); });
}

}  // namespace toolkit
