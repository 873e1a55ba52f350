#include "io/json/mapped_file.h"

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <mutex>
#include <system_error>

namespace toolkit::json {

// A stretch of memory in which SIGBUS is survived. It is free while `begin` is null.
struct Watch {
  std::atomic<char*> begin;
  std::atomic<size_t> size;
  std::atomic<bool> lost;
};

namespace {

constexpr size_t kReleaseStep = 2 << 20;
constexpr int kZeros = MAP_PRIVATE | MAP_ANONYMOUS;

Watch watches[64];
int watching = 0;
std::mutex watch_mutex;
struct sigaction earlier_action;

void on_bus_error(int, siginfo_t* info, void*) {
  const char* at = static_cast<char*>(info->si_addr);
  for (Watch& watch : watches) {
    char* begin = watch.begin;
    if (!begin || at < begin || at >= begin + watch.size) continue;
    watch.lost = true;
    if (mmap(begin, watch.size, PROT_READ, kZeros | MAP_FIXED, -1, 0) != MAP_FAILED) return;
  }
  // Somebody else's fault goes to whoever would have had it.
  sigaction(SIGBUS, &earlier_action, nullptr);
  raise(SIGBUS);
}

// Null if every watch is taken.
Watch* start_watch(char* begin, size_t size) {
  std::lock_guard lock(watch_mutex);
  for (Watch& watch : watches) {
    if (watch.begin) continue;
    watch.size = size, watch.lost = false, watch.begin = begin;
    struct sigaction action = {};
    action.sa_sigaction = on_bus_error, action.sa_flags = SA_SIGINFO;
    if (watching++ == 0) sigaction(SIGBUS, &action, &earlier_action);
    return &watch;
  }
  return nullptr;
}

void end_watch(Watch& watch) {
  std::lock_guard lock(watch_mutex);
  watch.begin = nullptr;
  if (--watching == 0) sigaction(SIGBUS, &earlier_action, nullptr);
}

}  // namespace

// The memory is a page of zeros, the file's whole pages, a page with a copy of its rest, and a page of zeros. The rest
// is copied because a mapped last page would show, in place of zeros, what the file gains later.
MappedFile::MappedFile(int descriptor, size_t size) : page_(getpagesize()), mapped_(size / page_ * page_) {
  char* zeros = static_cast<char*>(mmap(nullptr, mapped_ + 3 * page_, PROT_READ, kZeros, -1, 0));
  if (zeros == MAP_FAILED) throw std::system_error(errno, std::generic_category());
  begin_ = zeros + page_;
  const ssize_t rest = size - mapped_;
  if (mprotect(zeros, page_, PROT_READ | PROT_WRITE) || mprotect(begin_ + mapped_, page_, PROT_READ | PROT_WRITE) ||
      mmap(begin_, mapped_, PROT_READ, MAP_PRIVATE | MAP_FIXED, descriptor, 0) == MAP_FAILED ||
      pread(descriptor, begin_ + mapped_, rest, mapped_) != rest || !(watch_ = start_watch(begin_, mapped_))) {
    munmap(zeros, mapped_ + 3 * page_);
    throw std::system_error(std::make_error_code(std::errc::io_error));
  }
  // `key_before` looks backwards for two quotes that it has seen. These stop it if the file has lost them since.
  zeros[1] = zeros[2] = '"';
}

MappedFile::~MappedFile() {
  end_watch(*watch_);
  munmap(begin_ - page_, mapped_ + 3 * page_);
}

bool MappedFile::lost() const { return watch_->lost; }

void MappedFile::release_before(const char* position) {
  const size_t upto = size_t(position - begin_) / kReleaseStep * kReleaseStep;
  if (upto <= released_) return;
  madvise(begin_ + released_, upto - released_, MADV_DONTNEED);
  released_ = upto;
}

}  // namespace toolkit::json
