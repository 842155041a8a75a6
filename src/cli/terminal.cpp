#include "cli/terminal.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "base/error.h"

namespace tenon::cli {
namespace {

bool write_all(std::FILE* stream, std::string_view text) {
  return std::fwrite(text.data(), 1, text.size(), stream) == text.size() && std::fflush(stream) == 0;
}

}  // namespace

void print(std::string_view text) {
  if (write_all(stdout, text)) return;
  throw Error("cannot write to standard output: {}", std::generic_category().message(errno));
}

void print_failure(std::string_view message) { write_all(stderr, fmt::format("tenon: {}\n", message)); }

bool is_interactive() { return ::isatty(STDIN_FILENO) == 1; }

void prompt(std::string_view text) {
  if (is_interactive()) write_all(stderr, text);
}

}  // namespace tenon::cli
