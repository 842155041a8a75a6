#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <string>

namespace tenon::cli {

// The person at the terminal has pressed Ctrl-C.
class KeyboardInterrupt : public std::exception {};

// Throws KeyboardInterrupt, once for each Ctrl-C that a LineReader has caught.
void throw_if_interrupted();

// Reads standard input by lines. At a terminal they can be edited, and Ctrl-C no longer ends the program.
class LineReader {
 public:
  LineReader();
  ~LineReader();
  LineReader(const LineReader&) = delete;
  LineReader& operator=(const LineReader&) = delete;

  // The next line that is not empty, or nothing at the end.
  std::optional<std::string> next();

 private:
  class Editor;

  std::unique_ptr<Editor> editor_;  // null unless the prompt goes to a terminal too
};

}  // namespace tenon::cli
