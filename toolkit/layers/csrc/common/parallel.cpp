#include "common/parallel.h"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace toolkit {
namespace {

struct Job {
  const std::function<void(int64_t, int)>& task;
  const int64_t count;
  const int threads;
  std::atomic<int64_t> next{0};
  std::atomic<int> joined{1};  // the caller holds slot 0
  int running = 0;
  std::mutex error_mutex{};
  std::exception_ptr error{};
  int64_t error_index = INT64_MAX;

  void drain(int slot) {
    for (int64_t i; (i = next.fetch_add(1)) < count;) {
      try {
        task(i, slot);
      } catch (...) {
        next = count;
        std::lock_guard lock(error_mutex);
        if (i < error_index) error_index = i, error = std::current_exception();
      }
    }
  }
};

// The caller works too and never waits for a helper to wake, so a busy machine costs no latency.
class Pool {
 public:
  void run(Job& job) {
    std::unique_lock lock(mutex_);
    for (; helpers_ < job.threads - 1; ++helpers_) std::thread([this] { help(); }).detach();
    open_.push_back(&job);
    lock.unlock();
    posted_.notify_all();
    job.drain(0);
    lock.lock();
    open_.erase(std::find(open_.begin(), open_.end(), &job));
    finished_.wait(lock, [&] { return job.running == 0; });
  }

 private:
  void help() {
    std::unique_lock lock(mutex_);
    for (;;) {
      Job* wanting = nullptr;
      posted_.wait(lock, [&] { return (wanting = oldest_with_room()) != nullptr; });
      Job& job = *wanting;
      const int slot = job.joined++;
      ++job.running;
      lock.unlock();
      job.drain(slot);
      lock.lock();
      if (--job.running == 0) finished_.notify_all();
    }
  }

  // Nested and concurrent calls share the helpers, and get them as these come free.
  Job* oldest_with_room() const {
    for (Job* job : open_)
      if (job->joined < job->threads && job->next < job->count) return job;
    return nullptr;
  }

  std::mutex mutex_;
  std::condition_variable posted_, finished_;
  std::vector<Job*> open_;
  int helpers_ = 0;
};

// Never destroyed: helpers outlive static destructors. A forked child has none of them and starts afresh.
Pool* pool = new Pool;
bool forked = false;
const int fork_handler = pthread_atfork(nullptr, nullptr, [] { pool = new Pool, forked = true; });

}  // namespace

void parallel_tasks(int64_t count, int threads, const std::function<void(int64_t, int)>& task) {
  if (count <= 1 || threads <= 1) {
    for (int64_t i = 0; i < count; ++i) task(i, 0);
    return;
  }
  Job job{task, count, int(std::min<int64_t>(threads, count))};
  pool->run(job);
  if (job.error) std::rethrow_exception(job.error);
}

void parallel_tasks(int64_t count, Cpu cpu, const std::function<void(int64_t, int)>& task) {
  // What `#pragma omp parallel` compiles to. Looking it up spares us a second OpenMP runtime.
  using RunTeam = void (*)(void (*body)(void*), void* data, unsigned threads, unsigned flags);
  static const auto run_team = RunTeam(dlsym(RTLD_DEFAULT, "GOMP_parallel"));
  // GNU OpenMP hangs in a forked child.
  if (!run_team || forked || count <= 1 || cpu.threads <= 1) return parallel_tasks(count, cpu.threads, task);
  Job job{task, count, cpu.threads};
  job.joined = 0;
  // Always the whole team: asking for fewer threads would end the others.
  run_team([](void* job) { ((Job*)job)->drain(((Job*)job)->joined++); }, &job, cpu.threads, 0);
  if (job.error) std::rethrow_exception(job.error);
}

}  // namespace toolkit
