#pragma once

#include <optional>
#include <vector>
#include "frontend/generation_request.h"
#include "frontend/pooling/pooled_form.h"
#include "frontend/pooling/prompt_writer.h"

namespace tenon {

class Downloads;

// Prompts to pool, and what to make of their rows. The functions here throw RequestError or PoolIsBusy.
struct PoolingRequest {
  GenerationRequest generation;
  PooledForm form;
};

// What `field` names, or else the model's usual task.
PoolingTask read_pooling_task(const Frontend& frontend, const Field& field);

// Reads the fields that every request that pools has. It has no prompts yet.
PoolingRequest read_pooling_fields(const Frontend& frontend, const Field& request, PoolingTask task);

// Texts, ids or conversations, in `input` or `messages`. `downloads` is for the media of one conversation in
// `messages`.
std::vector<Prompt> read_pooling_inputs(const Frontend& frontend, const Field& request,
                                        const Downloads* downloads, WorkLease& lease);

// Whether `field` holds one conversation.
bool is_conversation(const Field& field);

// One text or a list of them. They point into the request.
std::vector<ScoredText> read_scored_texts(const Field& field);

// Pairs one query with every document, or each query with its own. `own_template` takes the place of the
// model's.
PoolingRequest read_scoring_request(const Frontend& frontend, const Field& request,
                                    const std::vector<ScoredText>& queries,
                                    const std::vector<ScoredText>& documents, WorkLease& lease,
                                    const PromptTemplate* own_template = nullptr);

}  // namespace tenon
