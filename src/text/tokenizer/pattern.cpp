#include "text/tokenizer/pattern.h"

#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <new>

#include "base/error.h"
#include "text/tokenizer/regex_dialect.h"
#include "text/tokenizer/utf8.h"

namespace tenon::tokenization {
namespace {

// A sound expression may back out of a whole run of spaces or capitals a few times, so the limit on steps
// grows with the text. One that backtracks exponentially still meets it at once.
constexpr uint64_t kBaseSteps = 10'000'000;
constexpr uint64_t kStepsPerByte = 32;
constexpr uint32_t kMaxBacktrackKibibytes = 256 * 1024;

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

std::string error_text(int code) {
  std::array<PCRE2_UCHAR, 160> buffer{};
  pcre2_get_error_message(code, buffer.data(), buffer.size());
  return reinterpret_cast<const char*>(buffer.data());
}

Owned<pcre2_code> compile(const std::string& source) {
  const Owned<pcre2_compile_context> context(pcre2_compile_context_create(nullptr),
                                             pcre2_compile_context_free);
  if (!context) throw std::bad_alloc();
  pcre2_set_newline(context.get(), PCRE2_NEWLINE_LF);
  int error = 0;
  PCRE2_SIZE offset = 0;
  Owned<pcre2_code> code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &error, &offset, context.get()),
      pcre2_code_free);
  if (!code) throw Error("is not a valid regular expression: {}", error_text(error));
  // Where the system forbids generated code this fails, and matching uses the interpreter.
  pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);
  return code;
}

}  // namespace

class Pattern::Regex {
 public:
  explicit Regex(std::string_view source) : code_(compile(oniguruma_to_pcre(source))) {}

  // Calls found(begin, end) for each match.
  template <typename Found>
  void find_all(std::string_view text, const Found& found) const {
    const Owned<pcre2_match_data> data(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
    const Owned<pcre2_match_context> limits(pcre2_match_context_create(nullptr), pcre2_match_context_free);
    if (!data || !limits) throw std::bad_alloc();
    const uint64_t steps = std::min<uint64_t>(kBaseSteps + kStepsPerByte * text.size(), UINT32_MAX);
    pcre2_set_match_limit(limits.get(), static_cast<uint32_t>(steps));
    pcre2_set_heap_limit(limits.get(), kMaxBacktrackKibibytes);
    const PCRE2_SIZE* match = pcre2_get_ovector_pointer(data.get());

    size_t last_end = std::string_view::npos;
    for (size_t from = 0; search(text, from, data.get(), limits.get());) {
      // As in Rust, an empty match that touches the one before does not count.
      if (match[1] != last_end) {
        found(match[0], match[1]);
        from = last_end = match[1];
      } else if (from < text.size()) {
        from += first_character(text.substr(from)).size;
      } else {
        break;
      }
    }
  }

 private:
  bool search(std::string_view text, size_t from, pcre2_match_data* data, pcre2_match_context* limits) const {
    const auto run = [&](uint32_t options) {
      // PCRE2 would otherwise check the whole of the remaining text on every call.
      return pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                         PCRE2_NO_UTF_CHECK | options, data, limits);
    };
    int result = run(0);
    // A repeated group outgrows the JIT's small stack on a long run. The interpreter uses the heap.
    if (result == PCRE2_ERROR_JIT_STACKLIMIT) result = run(PCRE2_NO_JIT);
    if (result < 0 && result != PCRE2_ERROR_NOMATCH) {
      throw RequestError("prompt", "the tokenizer's regular expression cannot split this text: {}",
                         error_text(result));
    }
    return result >= 0;
  }

  Owned<pcre2_code> code_;
};

Pattern Pattern::literal(std::string text) {
  TENON_ASSERT(!text.empty());
  Pattern pattern;
  pattern.literal_ = std::move(text);
  return pattern;
}

Pattern Pattern::regex(std::string_view source) {
  Pattern pattern;
  pattern.regex_ = std::make_shared<const Regex>(source);
  return pattern;
}

Pattern Pattern::read(const Field& field) {
  if (const Field text = field["String"]; text.present()) {
    return text.string().empty() ? regex("") : literal(text.string());
  }
  const Field expression = field["Regex"];
  const std::string& source = expression.string();
  try {
    return regex(source);
  } catch (const Error& error) {
    expression.fail(error.what());
  }
}

void Pattern::segment(std::string_view text, const Visitor& visit) const {
  if (text.empty()) return;
  size_t done = 0;
  const auto found = [&](size_t begin, size_t end) {
    if (begin > done) visit(text.substr(done, begin - done), false);
    visit(text.substr(begin, end - begin), true);
    done = end;
  };
  if (regex_) {
    regex_->find_all(text, found);
  } else {
    for (size_t at = text.find(literal_); at != std::string_view::npos; at = text.find(literal_, done)) {
      found(at, at + literal_.size());
    }
  }
  if (done < text.size()) visit(text.substr(done), false);
}

std::string Pattern::replace(std::string_view text, std::string_view replacement) const {
  std::string out;
  out.reserve(text.size());
  segment(text, [&](std::string_view part, bool is_match) { out += is_match ? replacement : part; });
  return out;
}

}  // namespace tenon::tokenization
