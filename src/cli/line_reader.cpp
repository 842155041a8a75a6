#include "cli/line_reader.h"

#include <histedit.h>
#include <unistd.h>
#include <atomic>
#include <clocale>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include "base/error.h"
#include "cli/terminal.h"

namespace tenon::cli {
namespace {

std::atomic<bool> interrupted = false;

void on_interrupt(void (*handler)(int)) {
  // Without SA_RESTART, so that a read gives way to it.
  struct sigaction action = {};
  action.sa_handler = handler;
  sigaction(SIGINT, &action, nullptr);
}

constexpr const char* kPrompt = "> ";

std::optional<std::string> read_plain_line() {
  prompt(kPrompt);
  std::string line;
  if (std::getline(std::cin, line)) return line;
  std::cin.clear();
  std::clearerr(stdin);
  return std::nullopt;
}

}  // namespace

class LineReader::Editor {
 public:
  Editor() {
    // In the C locale, as in most containers, libedit would drop every character that is not ASCII.
    const char* locale = std::setlocale(LC_CTYPE, "");
    if (locale == nullptr || std::string_view(locale) == "C") std::setlocale(LC_CTYPE, "C.UTF-8");
    // The wheel's own ncurses does not know where this system describes its terminals.
    setenv("TERMINFO_DIRS", "/etc/terminfo:/lib/terminfo:/usr/share/terminfo", /*replace=*/0);
    editor_.reset(el_init("tenon", stdin, stderr, stderr));
    if (!editor_ || !history_) throw Error("cannot set up line editing");
    constexpr int kRememberedLines = 1000;
    history(history_.get(), &event_, H_SETSIZE, kRememberedLines);
    history(history_.get(), &event_, H_SETUNIQUE, 1);
    el_set(editor_.get(), EL_HIST, history, history_.get());
    el_set(editor_.get(), EL_PROMPT, +[](EditLine*) { return kPrompt; });
    el_set(editor_.get(), EL_EDITOR, "emacs");
    // It then gives the terminal its usual mode back, whichever signal comes.
    el_set(editor_.get(), EL_SIGNAL, 1);
    el_set(editor_.get(), EL_BIND, "^W", "ed-delete-prev-word", nullptr);
    el_set(editor_.get(), EL_BIND, "\\e[3~", "ed-delete-next-char", nullptr);
    el_source(editor_.get(), nullptr);
  }

  std::optional<std::string> read() {
    int count = 0;
    const char* typed = el_gets(editor_.get(), &count);
    if (typed == nullptr) return std::nullopt;
    std::string line = typed;
    if (line.ends_with('\n')) line.pop_back();
    if (!line.empty()) history(history_.get(), &event_, H_ENTER, line.c_str());
    return line;
  }

 private:
  std::unique_ptr<History, void (*)(History*)> history_{history_init(), history_end};
  std::unique_ptr<EditLine, void (*)(EditLine*)> editor_{nullptr, el_end};
  HistEvent event_{};
};

void throw_if_interrupted() {
  if (interrupted.exchange(false)) throw KeyboardInterrupt();
}

LineReader::LineReader() {
  if (!is_interactive()) return;
  on_interrupt([](int) { interrupted = true; });
  if (::isatty(STDERR_FILENO) == 1) editor_ = std::make_unique<Editor>();
}

LineReader::~LineReader() {
  if (is_interactive()) on_interrupt(SIG_DFL);
}

std::optional<std::string> LineReader::next() {
  for (;;) {
    interrupted = false;
    std::optional<std::string> line = editor_ ? editor_->read() : read_plain_line();
    if (!line) {
      prompt("\n");
      if (interrupted) continue;
      return std::nullopt;
    }
    if (line->ends_with('\r')) line->pop_back();
    if (!line->empty()) return line;
  }
}

}  // namespace tenon::cli
