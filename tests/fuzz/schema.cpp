// Input: a JSON Schema.
#include "formats.h"

void tenon::fuzz::run(std::string_view input) { follow_format(grammar::Format::Kind::kJsonSchema, input); }
