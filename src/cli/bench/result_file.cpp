#include "cli/bench/result_file.h"

#include <unistd.h>
#include <nlohmann/json.hpp>
#include "base/error.h"
#include "base/log.h"
#include "cli/stdio_file.h"

namespace tenon::cli {

namespace fs = std::filesystem;

void check_result_path(const fs::path& path) {
  if (path.empty()) return;
  const fs::path target = fs::exists(path) ? path : fs::absolute(path).parent_path();
  if (fs::is_directory(path) || ::access(target.c_str(), W_OK) != 0)
    throw UsageError("the result cannot be written to {}", path.string());
}

void save_result(const fs::path& path, const Json& result, bool append) {
  StdioFile file(path, append ? "ae" : "we");
  // vLLM's files lack the last line's end, and it adds one before it appends. Doing the same suits both.
  const bool follows = append && fs::is_regular_file(path) && fs::file_size(path) > 0;
  file.write((follows ? "\n" : "") + result.dump(-1, ' ', false, Json::error_handler_t::replace));
  log::info("The result is in {}", path.string());
}

}  // namespace tenon::cli
