// Boxes are settled in rounds of 1,024, best first. Many blocks compare a round with itself and with the
// boxes kept so far; one block then decides it. Memory is linear, and only the count goes to the host.
#include "ops/boxes/nms.h"
#include "common/gpu.cuh"

namespace toolkit::cuda {
namespace {

constexpr int kRound = 1024, kWords = kRound / kWarp, kThreads = 128, kBlocksPerRound = kRound / kThreads;

// Bounds rounded outwards to floats. They rule out most pairs without doubles, which most GPUs do slowly.
struct Outline {
  float x1, y1, x2, y2;
  int64_t group;
};

// Arrays of n entries are indexed by rank.
struct State {
  int64_t* count;      // of the boxes kept so far
  int64_t* kept;       // their ranks
  Outline* outlines;   // n
  void* shapes;        // n
  uint32_t* covers;    // (kWords, kRound): a bit for each better box of the round that covers this one
  uint8_t* discarded;  // n: a box kept in an earlier round covers this one

  static int64_t bytes(int64_t n) {
    return 8 + n * (8 + sizeof(Outline) + sizeof(RotatedBox) + 1) + kWords * kRound * sizeof(uint32_t);
  }

  static State within(void* workspace, int64_t n) {
    State state;
    state.count = (int64_t*)workspace;
    state.kept = state.count + 1;
    state.outlines = (Outline*)(state.kept + n);
    state.shapes = state.outlines + n;
    state.covers = (uint32_t*)((RotatedBox*)state.shapes + n);
    state.discarded = (uint8_t*)(state.covers + kWords * kRound);
    return state;
  }
};

template <class Shape, class T>
__global__ void prepare(const T* boxes, int columns, const int64_t* order, const int64_t* groups, int64_t n,
                        State state) {
  const int64_t rank = thread_index();
  if (rank == 0) *state.count = 0;
  if (rank >= n) return;
  const Shape shape = Shape::from(boxes + columns * order[rank]);
  const Box<double> b = bounds_of(shape);
  ((Shape*)state.shapes)[rank] = shape;
  state.outlines[rank] = {__double2float_rd(b.x1), __double2float_rd(b.y1), __double2float_ru(b.x2),
                          __double2float_ru(b.y2), groups ? groups[order[rank]] : 0};
  state.discarded[rank] = 0;
}

// A bit for each of the `size` rivals that covers the box of `rank`.
template <class Shape>
__device__ uint32_t covered_by(const State& state, int64_t rank, const Outline* rivals, const int64_t* rival_ranks,
                               int size, double threshold) {
  const Outline mine = state.outlines[rank];
  const bool apart_counts = threshold < 0;
  uint32_t near = 0;
  for (int k = 0; k < size; ++k) {
    const Outline other = rivals[k];
    const bool meet = other.x1 < mine.x2 && mine.x1 < other.x2 && other.y1 < mine.y2 && mine.y1 < other.y2;
    near |= uint32_t((meet || apart_counts) && other.group == mine.group) << k;
  }
  const Shape* shapes = (const Shape*)state.shapes;
  uint32_t covers = 0;
  for (; near; near &= near - 1) {
    const int k = __ffs(near) - 1;
    covers |= uint32_t(iou(shapes[rival_ranks[k]], shapes[rank]) > threshold) << k;
  }
  return covers;
}

// A thread has one box of the round, and its block takes rivals 32 at a time. The first kWords teams of
// blocks take them from the round itself, and the other teams share out the kept boxes.
template <class Shape>
__global__ void __launch_bounds__(kThreads) compare(State state, int64_t start, int64_t n, double threshold) {
  __shared__ Outline rivals[kWarp];
  __shared__ int64_t rival_ranks[kWarp];
  const int team = blockIdx.x / kBlocksPerRound, place = blockIdx.x % kBlocksPerRound * kThreads + threadIdx.x;
  const int64_t rank = start + place;

  if (team < kWords) {
    const int64_t rival = start + team * kWarp + threadIdx.x;
    if (threadIdx.x < kWarp && rival < n) rivals[threadIdx.x] = state.outlines[rival], rival_ranks[threadIdx.x] = rival;
    __syncthreads();
    const int better = clamp(place - team * kWarp, 0, int(kWarp));
    state.covers[team * kRound + place] =
        rank < n ? covered_by<Shape>(state, rank, rivals, rival_ranks, better, threshold) : 0;
    return;
  }

  const int64_t count = *state.count, step = (gridDim.x / kBlocksPerRound - kWords) * kWarp;
  bool covered = false;
  for (int64_t first = (team - kWords) * kWarp; first < count; first += step) {
    const int size = int(lesser(count - first, int64_t(kWarp)));
    if (int(threadIdx.x) < size) {
      const int64_t rival = state.kept[first + threadIdx.x];
      rivals[threadIdx.x] = state.outlines[rival], rival_ranks[threadIdx.x] = rival;
    }
    __syncthreads();
    if (rank < n && !covered) covered = covered_by<Shape>(state, rank, rivals, rival_ranks, size, threshold) != 0;
    __syncthreads();
  }
  if (covered) state.discarded[rank] = 1;
}

// All boxes apply "kept unless a kept box covers me" at once, until nothing changes. A box depends only
// on better ones, so each pass settles at least one more, and the end is the greedy result.
__global__ void __launch_bounds__(kRound)
    decide(State state, int64_t start, int64_t n, const int64_t* order, int64_t* keep) {
  __shared__ uint32_t kept_bits[kWords];
  const int place = threadIdx.x, word = place / kWarp, bit = place % kWarp;
  const int64_t rank = start + place, kept_before = *state.count;
  const bool eligible = rank < n && !state.discarded[rank];
  uint32_t covers[kWords];
#pragma unroll
  for (int w = 0; w < kWords; ++w) covers[w] = state.covers[w * kRound + place];

  bool kept = eligible, changed;
  do {
    const uint32_t bits = __ballot_sync(kWholeWarp, kept);
    if (bit == 0) kept_bits[word] = bits;
    __syncthreads();
    uint32_t covered = 0;
#pragma unroll
    for (int w = 0; w < kWords; ++w) covered |= covers[w] & kept_bits[w];
    const bool now = eligible && !covered;
    changed = __syncthreads_or(now != kept);
    kept = now;
  } while (changed);

  int64_t position = kept_before + __popc(kept_bits[word] & ((1u << bit) - 1));
  for (int w = 0; w < word; ++w) position += __popc(kept_bits[w]);
  if (kept) state.kept[position] = rank, keep[position] = order[rank];
  if (place == kRound - 1) *state.count = position + kept;
}

template <class Shape, class T>
void suppress(Gpu gpu, const T* boxes, int columns, const int64_t* order, const int64_t* groups, int64_t n,
              double threshold, State state, int64_t* keep) {
  launch(gpu, prepare<Shape, T>, ceil_div(n, kThreads), kThreads, boxes, columns, order, groups, n, state);
  for (int64_t start = 0; start < n; start += kRound) {
    const int64_t teams = kWords + lesser(start / (4 * kWarp), int64_t(192));
    launch(gpu, compare<Shape>, teams * kBlocksPerRound, kThreads, state, start, n, threshold);
    launch(gpu, decide, 1, kRound, state, start, n, order, keep);
  }
}

}  // namespace

int64_t nms_workspace_bytes(Gpu, int64_t n) { return State::bytes(n); }

int64_t nms(Gpu gpu, Dtype box_type, const void* boxes, int columns, const int64_t* order, const int64_t* groups,
            int64_t n, double threshold, void* workspace, int64_t* keep) {
  if (n == 0) return 0;
  const State state = State::within(workspace, n);
  with_real(box_type, [&](auto zero) {
    using T = decltype(zero);
    if (columns == 5)
      suppress<RotatedBox>(gpu, (const T*)boxes, columns, order, groups, n, threshold, state, keep);
    else
      suppress<Box<double>>(gpu, (const T*)boxes, columns, order, groups, n, threshold, state, keep);
  });
  int64_t count = 0;
  const cudaStream_t stream = stream_of(gpu);
  check(cudaMemcpyAsync(&count, state.count, sizeof count, cudaMemcpyDeviceToHost, stream));
  check(cudaStreamSynchronize(stream));
  return count;
}

}  // namespace toolkit::cuda
