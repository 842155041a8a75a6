#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/request.h"
#include "frontend/field.h"
#include "frontend/frontend.h"
#include "frontend/output_format.h"
#include "frontend/prompt/prompt.h"
#include "frontend/served_model.h"
#include "grammar/constraint.h"

namespace tenon {

// What to generate: `n` choices for each prompt.
struct GenerationRequest {
  std::vector<Prompt> prompts;
  int n = 1;
  // Its `max_tokens` is an upper bound, and its `stop_token_ids` are only those that the request named.
  SamplingParams params;
  bool open_ended = false;  // whether only the context limits the output
  bool ignore_eos = false;
  std::vector<std::string> stop;
  bool include_stop_str_in_output = false;
  DecodeOptions decode;
  std::vector<TokenId> marker_tokens;  // special tokens that are not skipped, since a parser looks for them
  ServedModel model;
  std::string cache_salt;
  int64_t priority = 0;
  std::function<Constraint()> make_constraint;  // if set, it is called once for each sequence
  std::optional<OutputFormat> format;
  std::shared_ptr<grammar::Rules> format_rules;  // set by apply_format
  std::string label;                             // the request's id, for logs and traces
  std::string trace_parent;                      // its W3C traceparent header
  bool metered = true;                           // whether it counts in metrics and traces
  std::optional<PoolingTask> pooling;            // if set, each prompt gives rows and no tokens
  Probe probe = Probe::kNothing;                 // whoever asks for one counts its memory
};

// Reads the fields that every kind of request shares, and fits the prompts to the model's length.
// `max_tokens` is the field that bounds the output; `usual_max_tokens` applies if nothing else does.
// Ranges and token ids are left for the engine to check. Throws RequestError or PoolIsBusy.
GenerationRequest read_generation_request(const Frontend& frontend, const Field& request,
                                          std::vector<Prompt> prompts, const Field& max_tokens,
                                          std::optional<int> usual_max_tokens, WorkLease& lease);

// A string of at most kMaxPhraseBytes; empty if the field is not given.
std::string read_short_string(const Field& field);

}  // namespace tenon
