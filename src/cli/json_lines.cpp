#include "cli/json_lines.h"

#include <algorithm>
#include "base/error.h"

namespace tenon::cli {
namespace {

constexpr size_t kBlockBytes = 64 << 10;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

StdioFile copy_of(StdioFile& pipe) {
  StdioFile copy;
  for (std::string block; !(block = pipe.read(kBlockBytes)).empty();) copy.write(block);
  return copy;
}

// What is wrong with a whole file that begins with this line, if anything.
std::string_view fault_in_first(std::string_view line) {
  if (line.starts_with("\x1f\x8b")) return "is compressed; unpack it with gunzip";
  if (line.starts_with("\xFF\xFE") || line.starts_with("\xFE\xFF") ||
      line.substr(0, 2).find('\0') != std::string_view::npos) {
    return "is in UTF-16 or UTF-32; save it as UTF-8";
  }
  if (line == "{") return "spreads an object over several lines; `jq -c .` puts each on one";
  if (line == "[" || line.starts_with("[{"))
    return "holds a JSON array; `jq -c '.[]'` puts each of its objects on a line";
  return "";
}

}  // namespace

JsonLines::JsonLines(const std::filesystem::path& path, uint64_t longest_line)
    : file_(path, "re"), longest_line_(longest_line) {
  if (!std::filesystem::is_regular_file(path)) file_ = copy_of(file_);
  rewind();
  const std::optional<Line> first = next();
  if (!first) throw Error("{} is empty", path.string());
  if (const std::string_view fault = fault_in_first(first->text); !fault.empty())
    throw Error("{} {}", path.string(), fault);
  rewind();
}

std::optional<JsonLines::Line> JsonLines::next() {
  while (std::optional<Line> line = next_or_blank()) {
    if (line->size > longest_line_) return line;
    std::string& text = line->text;
    // Any line may have one, where files have been joined.
    if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
    text.erase(text.find_last_not_of(" \t") + 1);
    line->size = text.size();
    if (!text.empty()) return line;
  }
  return std::nullopt;
}

uint64_t JsonLines::count() {
  rewind();
  uint64_t lines = 0;
  while (next()) ++lines;
  rewind();
  return lines;
}

std::optional<JsonLines::Line> JsonLines::next_or_blank() {
  if (!fill()) return std::nullopt;
  Line line{.number = ++number_};
  while (fill()) {
    const std::string_view rest = std::string_view(block_).substr(at_);
    const auto size = static_cast<size_t>(
        std::ranges::find_if(rest, [](char c) { return c == '\n' || c == '\r'; }) - rest.begin());
    line.size += size;
    if (line.size <= longest_line_) line.text += rest.substr(0, size);
    at_ += size;
    if (size == rest.size()) continue;
    const char ending = block_[at_++];
    if (ending == '\r' && fill() && block_[at_] == '\n') ++at_;
    break;
  }
  return line;
}

// Whether there is a byte at at_.
bool JsonLines::fill() {
  if (at_ == block_.size()) {
    block_ = file_.read(kBlockBytes);
    at_ = 0;
  }
  return !block_.empty();
}

void JsonLines::rewind() {
  file_.seek(0);
  block_.clear();
  at_ = number_ = 0;
}

}  // namespace tenon::cli
