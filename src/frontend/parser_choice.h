#pragma once

#include <optional>
#include "flags/options.h"
#include "text/template/chat_template.h"
#include "text/tokenizer/tokenizer.h"

namespace tenon {

// Throws UsageError for a parser that Tenon lacks, or for two that cannot read the same reply.
void check_parser_options(const FrontendOptions& options);

// Fills in the parsers that no flag has named, by what the chat template has in it, and logs them.
// Afterwards, an empty name means that there is none.
void choose_parsers(FrontendOptions& options, const Tokenizer& tokenizer,
                    const std::optional<ChatTemplate>& chat_template);

// A token that ends the model's turn in the format of its calls, though its configuration may not say so.
std::optional<TokenId> end_of_call(const FrontendOptions& options, const Tokenizer& tokenizer);

}  // namespace tenon
