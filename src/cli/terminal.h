#pragma once

#include <string_view>

namespace tenon::cli {

// Writes to standard output at once. Throws Error if that fails, as when its reader has gone.
void print(std::string_view text);

// "tenon: MESSAGE" on standard error.
void print_failure(std::string_view message);

// Whether someone is typing standard input.
bool is_interactive();

// For a person at a terminal only, on standard error, so that standard output holds nothing but replies.
void prompt(std::string_view text);

}  // namespace tenon::cli
