#pragma once

#include <functional>
#include <memory>

#include "grammar/source.h"

namespace tenon {
class Tokenizer;
}

namespace tenon::grammar {

class Compiled;
struct Job;

// One caller's interest in a grammar. Work that has not begun is dropped with the last interest in it.
class Compilation {
 public:
  Compilation(std::shared_ptr<Job> job, std::function<void()> wake);
  ~Compilation();
  Compilation(const Compilation&) = delete;
  Compilation& operator=(const Compilation&) = delete;

  bool finished() const;
  // Blocks until finished. Throws GrammarError.
  std::shared_ptr<const Compiled> result() const;

 private:
  std::shared_ptr<Job> job_;
};

// Compiles grammars on its own threads, and keeps those used last, up to kCacheBytes. It does nothing until
// the first is asked for. One thread gives each grammar a moment, and leaves those that need longer to
// another, which yields to all other work. Any thread may use it.
class Compiler {
 public:
  // `logits` is the width of the model's output.
  Compiler(const Tokenizer& tokenizer, int logits);
  ~Compiler();

  // Equal sources share one job. Unless it has finished already, `wake` is called when it does, on a
  // compiler's thread, and never after the Compilation is gone.
  std::unique_ptr<Compilation> start(Source source, std::function<void()> wake = {});

 private:
  class Workshop;
  std::unique_ptr<Workshop> workshop_;
};

}  // namespace tenon::grammar
