#include "cli/batch/batch_results.h"

#include <sys/file.h>
#include <unistd.h>
#include <algorithm>
#include <charconv>
#include <fstream>
#include <nlohmann/json.hpp>
#include "base/error.h"
#include "base/log.h"
#include "cli/api_replies.h"

namespace tenon::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kIdPrefix = "batch_req_";

std::optional<LineKey> key_of(std::string_view id) {
  const size_t gap = id.rfind('_');
  if (!id.starts_with(kIdPrefix) || gap < kIdPrefix.size()) return std::nullopt;
  LineKey key;
  std::from_chars(id.data() + kIdPrefix.size(), id.data() + gap, key.number);
  std::from_chars(id.data() + gap + 1, id.data() + id.size(), key.hash, 16);
  return key.id() == id ? std::optional(key) : std::nullopt;
}

bool is_stream(const fs::path& path) {
  return path == "/dev/stdout" || path.parent_path() == "/dev/fd" ||
         (fs::exists(path) && !fs::is_regular_file(path));
}

bool is_same_file(const fs::path& one, const fs::path& other) {
  std::error_code missing;
  return fs::equivalent(one, other, missing);
}

// As `cp --backup=numbered` would name it.
fs::path unused_name(const fs::path& path) {
  for (int number = 1;; ++number) {
    fs::path name = fmt::format("{}.~{}~", path.string(), number);
    if (!fs::exists(fs::symlink_status(name))) return name;
  }
}

}  // namespace

std::string LineKey::id() const { return fmt::format("{}{}_{:016x}", kIdPrefix, number, hash); }

BatchResults::BatchResults(const fs::path& output, const fs::path& input, bool resume) {
  if (is_stream(output)) {
    partial_.emplace(output, "ae");
    return;
  }
  output_ = fs::weakly_canonical(output);
  partial_path_ = output_.string() + ".partial";
  if (is_same_file(input, output_) || is_same_file(input, partial_path_)) {
    throw UsageError("the results would overwrite the input, {}; give another --output-file", input.string());
  }
  partial_.emplace(partial_path_, "a+e");
  if (::flock(partial_->descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw UsageError("another run is writing to {}", partial_path_.string());
  }
  if (fs::file_size(partial_path_) > 0 && !resume) {
    throw UsageError(
        "{} holds the results of an interrupted run; add --resume to go on from them, or remove it",
        partial_path_.string());
  }
  // Results that were private stay so.
  std::error_code ignored;
  if (fs::exists(output_))
    fs::permissions(partial_path_, fs::status(output_).permissions() | fs::perms::owner_write, ignored);
  index_earlier_results();
}

BatchResults::~BatchResults() {
  std::error_code ignored;
  if (!partial_path_.empty() && (finished_ || size_ == 0)) fs::remove(partial_path_, ignored);
}

void BatchResults::index_earlier_results() {
  std::ifstream file(partial_path_);
  for (std::string line; std::getline(file, line) && !file.eof(); size_ += line.size() + 1) {
    const Json result = json_or_null(line);
    const std::optional<LineKey> key = key_of(text_at(result, "/id"));
    if (!key)
      throw Error("{} holds a line that is no result of `tenon run-batch`; move the file away",
                  partial_path_.string());
    if (result.value("error", Json()).is_null()) set_place(key->number, {key->hash, size_, line.size() + 1});
  }
  partial_->check(file.eof(), "read");
  // A kill or a full disk may have cut the last line short.
  fs::resize_file(partial_path_, size_);
}

BatchResults::Place BatchResults::place_of(uint64_t line) {
  Place place;
  places_.check(
      ::pread(places_.descriptor(), &place, sizeof(place), static_cast<off_t>(line * sizeof(place))) >= 0,
      "read");
  return place;
}

void BatchResults::set_place(uint64_t line, const Place& place) {
  const ssize_t written =
      ::pwrite(places_.descriptor(), &place, sizeof(place), static_cast<off_t>(line * sizeof(place)));
  places_.check(written == sizeof(place), "write to");
  if (place.is_current != 0) last_line_ = std::max(last_line_, line);
}

bool BatchResults::reuse(LineKey key) {
  Place place = place_of(key.number);
  if (place.size == 0 || place.hash != key.hash) return false;
  place.is_current = 1;
  set_place(key.number, place);
  return true;
}

void BatchResults::add(LineKey key, std::string_view result) {
  partial_->write(result);
  size_ += result.size();
  set_place(key.number, {key.hash, size_ - result.size(), result.size(), 1});
}

void BatchResults::write_in_order(const fs::path& path) {
  StdioFile ordered(path, "we");
  std::error_code ignored;
  fs::permissions(path, fs::status(partial_path_).permissions(), ignored);
  for (uint64_t line = 1; line <= last_line_; ++line) {
    const Place place = place_of(line);
    if (place.is_current == 0) continue;
    partial_->seek(place.offset);
    ordered.write(partial_->read(place.size));
  }
  ordered.check(::fsync(ordered.descriptor()) == 0, "write to");
}

void BatchResults::finish() {
  if (partial_path_.empty()) return;
  const fs::path ordered = unused_name(partial_path_);
  try {
    write_in_order(ordered);
  } catch (const Error&) {
    fs::remove(ordered);
    throw;
  }
  if (fs::exists(output_) && fs::file_size(output_) > 0) {
    const fs::path earlier = unused_name(output_);
    fs::rename(output_, earlier);
    log::info("The earlier results are now {}", earlier.string());
  }
  fs::rename(ordered, output_);
  finished_ = true;
}

}  // namespace tenon::cli
