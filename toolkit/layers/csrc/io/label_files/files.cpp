#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <deque>

#include "common/parallel.h"
#include "io/label_files/label_files.h"

namespace toolkit::label_files {
namespace {

using namespace std::string_view_literals;
constexpr int kMostOpenFiles = 96;
constexpr size_t kPage = 4096;

class File {
 public:
  explicit File(const std::string& path)
      : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)), error_(descriptor_ < 0 ? errno : 0) {
#ifdef POSIX_FADV_WILLNEED
    if (!error_) posix_fadvise(descriptor_, 0, kPage, POSIX_FADV_WILLNEED);
#endif
  }
  File(const File&) = delete;
  ~File() {
    if (!error_) close(descriptor_);
  }
  int error() const { return error_; }

  ssize_t read(void* out, size_t count, int64_t at) const {
    ssize_t got;
    do got = pread(descriptor_, out, count, at);
    while (got < 0 && errno == EINTR);
    return got;
  }

  // `count` bytes from `at`, or fewer at the end. They stay valid until the next call.
  std::string_view peek(int64_t at, size_t count) {
    if (at < start_ || at + count > start_ + window_.size()) {
      window_.resize(std::max<size_t>(count, kPage));
      window_.resize(std::max<ssize_t>(read(window_.data(), window_.size(), at), 0));
      start_ = at;
    }
    return std::string_view(window_).substr(at - start_, count);
  }

 private:
  int descriptor_, error_;
  int64_t start_ = 0;
  std::string window_;
};

// Calls visit(i, file) for each path. A few files are requested ahead, so that their waits for the disk overlap.
template <class Visit>
void each_file(const std::vector<std::string>& paths, int threads, Visit&& visit) {
  const int64_t ahead = std::clamp(kMostOpenFiles / std::max(threads, 1), 1, 32);
  parallel_for(int64_t(paths.size()), ahead, threads, [&](int64_t begin, int64_t end, int) {
    std::deque<File> files;
    for (int64_t i = begin; i < end; ++i) files.emplace_back(paths[i]);
    for (int64_t i = begin; i < end; ++i) {
      if (!paths[i].empty()) visit(i, files[i - begin]);
    }
  });
}

int read_whole(const File& file, std::string& out) {
  if (file.error()) return file.error();
  char buffer[1 << 16];
  for (ssize_t got; (got = file.read(buffer, sizeof buffer, int64_t(out.size()))) != 0;) {
    if (got < 0) return errno;
    out.append(buffer, got);
  }
  if (out.compare(0, 3, "\xef\xbb\xbf") == 0) out.erase(0, 3);
  return 0;
}

// An unsigned integer of `size` bytes. Bytes past the end count as 0.
uint32_t integer(std::string_view bytes, size_t at, size_t size, bool big_endian = true) {
  uint32_t value = 0;
  for (size_t i = 0; i < size; ++i) {
    const size_t place = at + (big_endian ? i : size - 1 - i);
    value = value << 8 | (place < bytes.size() ? uint8_t(bytes[place]) : 0);
  }
  return value;
}

// The orientation in an EXIF block's TIFF structure, or 0 if it is written in an unusual way.
int32_t exif_orientation(std::string_view tiff) {
  const bool big = tiff.substr(0, 4) == "MM\0*"sv;
  if (!big && tiff.substr(0, 4) != "II*\0"sv) return 0;
  const size_t directory = integer(tiff, 4, 4, big), count = integer(tiff, directory, 2, big);
  if (directory + 2 + 12 * count > tiff.size()) return 0;
  constexpr uint64_t kBytesOfType[] = {0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8};
  uint32_t orientation = 1;
  for (size_t entry = directory + 2; entry < directory + 2 + 12 * count; entry += 12) {
    const uint32_t type = integer(tiff, entry + 2, 2, big);
    if (type >= std::size(kBytesOfType)) return 0;
    const uint64_t bytes = kBytesOfType[type] * integer(tiff, entry + 4, 4, big);
    if (bytes > 4 && bytes + integer(tiff, entry + 8, 4, big) > tiff.size()) return 0;
    if (integer(tiff, entry, 2, big) == 0x112) orientation = type == 3 && bytes == 2 ? integer(tiff, entry + 8, 2, big) : 0;
  }
  return orientation <= 8 ? int32_t(orientation) : 0;
}

using Header = std::array<int32_t, 3>;

// `file` is anything with File's `peek`.
template <class Source>
Header jpeg_header(Source& file) {
  Header header{0, 0, 1};
  bool has_exif = false;
  for (int64_t at = 2;;) {
    const std::string_view start = file.peek(at, 9);
    const uint32_t marker = integer(start, 0, 2), length = integer(start, 2, 2);
    if (marker < 0xffc0 || marker == 0xffff || length < 2) return {};
    if (marker == 0xffda) return header;
    if (marker <= 0xffc2) header[0] = integer(start, 5, 2), header[1] = integer(start, 7, 2);
    if (marker == 0xffe1) {
      const std::string_view block = file.peek(at + 4, length - 2);
      if (block.substr(0, 6) == "Exif\0\0"sv) {
        if (has_exif) return {};
        has_exif = true, header[2] = exif_orientation(block.substr(6));
      } else if (block.find("tiff:Orientation") != block.npos) {
        return {};
      }
    }
    at += 2 + length;
  }
}

Header png_header(File& file) {
  const std::string_view size = file.peek(16, 8);
  const Header header{int32_t(integer(size, 4, 4)), int32_t(integer(size, 0, 4)), 1};
  for (int64_t at = 8;;) {
    const std::string_view chunk = file.peek(at, 8);
    if (chunk.size() < 8) return {};
    const std::string_view kind = chunk.substr(4);
    if (kind == "IDAT") return header;
    // Text chunks can hold an orientation too.
    if (kind == "eXIf" || kind.substr(2) == "Xt") return {};
    at += 12 + int64_t(integer(chunk, 0, 4));
  }
}

Header image_header(File& file) {
  if (file.error()) return {};
  if (file.peek(0, 3) == "\xff\xd8\xff") return jpeg_header(file);
  return file.peek(0, 16) == "\x89PNG\r\n\x1a\n\0\0\0\rIHDR"sv ? png_header(file) : Header{};
}

int64_t nanoseconds(const timespec& time) { return int64_t(uint64_t(time.tv_sec) * 1000000000 + time.tv_nsec); }

std::array<int64_t, 4> stamp(const char* path) {
  struct stat status;
  if (stat(path, &status)) return {errno == ENOENT || errno == ENOTDIR ? -1 : kNoVersion};
  if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode)) return {kNoVersion};
#ifdef __APPLE__
  const timespec written = status.st_mtimespec, changed = status.st_ctimespec;
#else
  const timespec written = status.st_mtim, changed = status.st_ctim;
#endif
  return {status.st_size, int64_t(status.st_ino), nanoseconds(written), nanoseconds(changed)};
}

}  // namespace

Files read_files(const std::vector<std::string>& paths, int threads) {
  Files files{std::vector<std::string>(paths.size()), std::vector<int32_t>(paths.size())};
  each_file(paths, threads, [&](int64_t i, File& file) { files.errors[i] = read_whole(file, files.contents[i]); });
  return files;
}

std::vector<int64_t> stamp_files(std::string_view paths, int threads) {
  std::vector<const char*> starts;
  for (size_t at = 0, end; (end = paths.find('\0', at)) != paths.npos; at = end + 1) starts.push_back(&paths[at]);
  std::vector<int64_t> stamps(4 * starts.size());
  parallel_for(int64_t(starts.size()), 512, threads, [&](int64_t begin, int64_t end, int) {
    for (int64_t i = begin; i < end; ++i) std::copy_n(stamp(starts[i]).begin(), 4, &stamps[4 * i]);
  });
  return stamps;
}

int32_t jpeg_orientation(std::string_view jpeg) {
  struct {
    std::string_view bytes;
    std::string_view peek(size_t at, size_t count) const { return bytes.substr(std::min(at, bytes.size()), count); }
  } source{jpeg};
  return jpeg_header(source)[2];
}

std::vector<int32_t> read_image_headers(const std::vector<std::string>& paths, int threads) {
  std::vector<int32_t> headers(3 * paths.size());
  each_file(paths, threads, [&](int64_t i, File& file) {
    const Header header = image_header(file);
    if (header[0] > 0 && header[1] > 0 && header[2] > 0) std::copy(header.begin(), header.end(), &headers[3 * i]);
  });
  return headers;
}

}  // namespace toolkit::label_files
