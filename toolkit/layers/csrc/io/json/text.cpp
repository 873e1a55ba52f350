#include "io/json/text.h"

#include <atomic>
#include <condition_variable>
#include <map>

#include "common/parallel.h"
#include "io/json/record_reader.h"

namespace toolkit::json {
namespace {

constexpr const char* kTrailingText =
    "there is more after the end of the JSON. If each line is a record, join them into one list";

// Reads one long list of records in parallel, with no pass to find where they start. Each chunk of the text
// guesses its first record from how one looks, and is read into columns of its own. The chunks are then joined
// in order, and a guess counts only if the records before it end exactly there. Otherwise that stretch is read
// again from the true position, so a wrong guess costs time and changes nothing.
class ListReader {
 public:
  ListReader(Text& text, Role role, const Options& options, IdTexts& texts, size_t chunk, Records& out)
      : text_(text), role_(role), options_(options), texts_(texts), chunk_(chunk), out_(out) {}

  void read(TextCursor& list, int threads) {
    TextCursor inside = list;
    if (!inside.open(']')) return list.move_to(inside.position());
    depth_ = inside.depth(), start_ = position_ = inside.position();
    if (*start_ == '{' && *skip_space(start_ + 1) == '"') {
      const char* key = skip_space(start_ + 1);
      first_key_ = {key, std::min<size_t>(plain_end(key + 1) + 1 - key, kPadding / 2)};
    }
    const int64_t chunks = (text_.end() - start_) / chunk_ + 1;
    // Short lists end within the first chunk, and never start a thread.
    for (; !ended_ && (joined_ == 0 || threads == 1); ++joined_) catch_up(boundary(joined_ + 1));
    const int64_t first = joined_;
    parallel_tasks(ended_ ? 0 : chunks - first, threads, [&](int64_t i, int) {
      try {
        if (!ended_) read_chunk(first + i, 3 * threads);
      } catch (...) {
        std::lock_guard lock(mutex_);
        ended_ = true, progress_.notify_all();
        throw;
      }
    });
    if (!ended_) catch_up(text_.end() + 1);
    list.move_to(position_);
  }

 private:
  struct Piece {
    Records records;
    const char *begin, *limit, *end;
    bool last;
  };

  const char* boundary(int64_t chunk) const {
    return start_ + std::min<size_t>(chunk * chunk_, text_.end() - start_ + 1);
  }

  // The first place in a chunk that looks like `}, {"first key"`, or else the chunk's end.
  const char* guess(int64_t chunk) const {
    const char* end = boundary(chunk + 1);
    for (const char* p = boundary(chunk); p < end && (p = static_cast<const char*>(std::memchr(p, '}', end - p)));) {
      p = skip_space(p + 1);
      if (*p != ',' || *(p = skip_space(p + 1)) != '{') continue;
      if (std::string_view(skip_space(p + 1), first_key_.size()) == first_key_) return p;
    }
    return end;
  }

  // Reads the records that start from `position` and before `limit`. Returns whether the list ended.
  bool read_until(const char*& position, const char* limit, Records& records) const {
    RecordReader<TextCursor> reader(role_, options_, texts_, records);
    TextCursor cursor(position, depth_);
    bool more = true;
    for (; more && cursor.position() < limit; more = cursor.next(']')) reader.read(cursor);
    position = cursor.position();
    return !more;
  }

  void catch_up(const char* limit) {
    if (read_until(position_, limit, out_)) ended_ = true;
    text_.release_before(position_);
  }

  void read_chunk(int64_t chunk, int64_t lead) {
    std::unique_lock lock(mutex_);
    // Running far ahead of a thread that is held up would keep the text and its pieces in memory.
    progress_.wait(lock, [&] { return ended_ || chunk < joined_ + lead; });
    if (ended_) return;
    std::unique_ptr<Piece> piece = spare_.empty() ? std::make_unique<Piece>() : std::move(spare_.back());
    if (!spare_.empty()) spare_.pop_back();
    lock.unlock();

    piece->records.clear();
    piece->begin = piece->end = guess(chunk), piece->limit = guess(chunk + 1);
    try {
      if (piece->begin == boundary(chunk + 1)) piece->begin = nullptr;
      else piece->last = read_until(piece->end, piece->limit, piece->records);
    } catch (const SyntaxError&) {
      piece->begin = nullptr;  // a wrong guess, or an error that will be met again from the true position
    }

    // Whoever finds the next piece ready joins it.
    lock.lock();
    ready_[chunk] = std::move(piece);
    while (!ended_ && ready_.count(joined_)) {
      piece = std::move(ready_.extract(joined_).mapped());
      lock.unlock();
      join(*piece);
      lock.lock();
      spare_.push_back(std::move(piece));
      ++joined_, progress_.notify_all();
    }
  }

  void join(Piece& piece) {
    if (piece.begin && position_ < piece.begin) catch_up(piece.begin);
    if (ended_) return;
    if (piece.begin != position_) return catch_up(piece.limit);
    out_.append(piece.records);
    position_ = piece.end, ended_ = piece.last;
    text_.release_before(position_);
  }

  Text& text_;
  const Role role_;
  const Options& options_;
  IdTexts& texts_;
  const size_t chunk_;
  Records& out_;

  int depth_ = 0;
  const char *start_ = nullptr, *position_ = nullptr;  // of the first record, and of the first not in out_
  std::string_view first_key_;
  std::atomic<bool> ended_{false};
  std::mutex mutex_;
  std::condition_variable progress_;
  int64_t joined_ = 0;
  std::map<int64_t, std::unique_ptr<Piece>> ready_;
  std::vector<std::unique_ptr<Piece>> spare_;
};

std::string describe(const SyntaxError& error, const char* begin, const char* end) {
  const char* line_start = error.at;
  while (line_start > begin && line_start[-1] != '\n') --line_start;
  const auto column = std::count_if(line_start, error.at, [](char c) { return (c & 0xc0) != 0x80; });
  const std::string place = "line " + std::to_string(std::count(begin, line_start, '\n') + 1) + ", column " +
                            std::to_string(column + 1);
  if (skip_space(begin) == end) return "the file is empty. Export or download it again";
  if (!std::memcmp(begin, "\x1f\x8b", 2) || !std::memcmp(begin, "PK\3\4", 4))
    return "this is a gzip or zip archive. Unpack it first";
  // The cut may fall inside a short token, such as "fals" or "1.", which fails a little before the end.
  const std::string_view rest(error.at, end - error.at);
  if (rest.size() < 9 && rest.find_first_of("]}\"") == rest.npos && error.what() != std::string_view(kTrailingText))
    return "the file ends at " + place + ", in the middle of its JSON. It is truncated, so export or download it again";
  return "invalid JSON at " + place + ": " + error.what();
}

}  // namespace

Text::Text(std::string_view bytes) : size_(bytes.size()), copy_(new char[bytes.size() + 2 * kPadding]) {
  char* text = std::fill_n(copy_.get(), kPadding, '\0');
  std::fill_n(std::copy(bytes.begin(), bytes.end(), text), kPadding, '\0');
  begin_ = text;
}

void read_text(Text& text, const Options& options, int threads, size_t chunk, Document& document) {
  const char* begin = text.begin() + (std::memcmp(text.begin(), "\xef\xbb\xbf", 3) ? 0 : 3);
  try {
    TextCursor cursor(skip_space(begin), 0);
    read_document(cursor, options, document, [&](TextCursor& list, Role role, Records& records) {
      ListReader(text, role, options, document.id_texts, chunk, records).read(list, threads);
    });
    if (const char* rest = skip_space(cursor.position()); rest != text.end())
      fail(rest, kTrailingText);
  } catch (const SyntaxError& error) {
    throw std::invalid_argument(describe(error, begin, text.end()));
  }
}

}  // namespace toolkit::json
