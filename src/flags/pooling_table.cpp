#include "flags/pooling_table.h"

#include <algorithm>
#include <array>
#include <cmath>
#include "base/error.h"
#include "flags/value.h"

namespace tenon {
namespace {

using S = ServeSettings&;
using V = const FlagValue&;
using Convert = PoolingOptions::Convert;
using Runner = PoolingOptions::Runner;

void read_task(S s, V v) {
  if (v.is_none()) return;
  v.choice({"auto", "generate", "transcription", "embed", "embedding", "classify", "score", "reward"});
  const std::string& task = v.text();
  PoolingOptions& pooling = s.serve.engine.pooling;
  if (task == "auto" || task == "transcription") return;
  pooling.runner = task == "generate" ? Runner::kGenerate : Runner::kPooling;
  if (task.starts_with("embed")) pooling.convert = Convert::kEmbed;
  if (task == "classify") pooling.convert = Convert::kClassify;
  s.serve.frontend.pooler.per_token = task == "reward";
}

// "auto" leaves what --task has said.
void read_runner(S s, V v) {
  if (v.is_none()) return;
  const auto runner = static_cast<Runner>(v.choice({"auto", "generate", "pooling"}));
  if (runner != Runner::kAuto) s.serve.engine.pooling.runner = runner;
}

void read_convert(S s, V v) {
  if (v.is_none()) return;
  const auto convert = static_cast<Convert>(v.choice({"auto", "none", "embed", "classify"}));
  if (convert != Convert::kAuto) s.serve.engine.pooling.convert = convert;
}

void read_method(S s, V v) {
  constexpr std::array kMethods{PoolMethod::kFirst, PoolMethod::kLast, PoolMethod::kMean, PoolMethod::kMax};
  std::optional<PoolMethod>& method = s.serve.engine.pooling.method;
  if (method) throw UsageError("{}: give pooling_type or seq_pooling_type, and not both", v.source());
  method = kMethods.at(v.choice({"CLS", "LAST", "MEAN", "MAX"}));
}

[[noreturn]] void refuse_key(const std::string& key, V v) {
  if (key == "enable_chunked_processing" || key == "max_embed_len") {
    throw UsageError(
        "{} is not supported: a text must fit --max-model-len, or a request must ask for "
        "truncate_prompt_tokens",
        v.source());
  }
  if (key == "step_tag_id" || key == "returned_token_ids" || v.text() == "STEP") {
    throw UsageError(
        "{} is not supported: Tenon has no STEP pooling. The task token_classify gives a row for each token",
        v.source());
  }
  throw UsageError(
      "{} is not supported: the keys are task, pooling_type, seq_pooling_type, tok_pooling_type, "
      "use_activation, normalize, dimensions, logit_mean and logit_sigma",
      v.source());
}

void read_pooler_key(S s, const std::string& key, V v) {
  PoolerOptions& pooler = s.serve.frontend.pooler;
  if (v.text() == "STEP") refuse_key(key, v);
  if (key == "task") {
    pooler.task = static_cast<PoolingTask>(v.choice({"embed", "classify", "token_embed", "token_classify"}));
  } else if (key == "pooling_type" && v.text() == "ALL") {
    pooler.per_token = true;
  } else if (key == "pooling_type" || key == "seq_pooling_type") {
    read_method(s, v);
  } else if (key == "tok_pooling_type") {
    v.choice({"ALL"});
  } else if (key == "use_activation") {
    pooler.normalizes = pooler.activates = v.boolean();
  } else if (key == "normalize") {
    pooler.normalizes = v.boolean();
  } else if (key == "activation" || key == "softmax") {
    pooler.activates = v.boolean();
  } else if (key == "dimensions") {
    pooler.dimensions = v.integer(1);
  } else if (key == "logit_mean" || key == "logit_bias") {
    pooler.logit_mean = v.number();
  } else if (key == "logit_sigma") {
    if (v.number() == 0) v.reject("a number other than 0");
    pooler.logit_sigma = v.number();
  } else if (key != "enable_flash_late_interaction" && (key != "enable_chunked_processing" || v.boolean())) {
    refuse_key(key, v);
  }
}

void read_pooler_config(S s, V v) {
  if (v.is_none()) return;
  v.for_each_member([&](const std::string& key, V member) {
    if (member.text() != "null" && !member.is_none()) read_pooler_key(s, key, member);
  });
}

}  // namespace

// clang-format off
std::vector<Flag> pooling_flags() {
  using enum Flag::Arity;
  return {
    {"task", kOne, "TASK", "auto",
     "vLLM's older way to give the next two: `generate`, `embed`, `classify`, `score` or `reward`", read_task},
    {"runner", kOne, "RUNNER", "auto",
     "`generate` or `pooling` (embeddings, scores and classes); by default, as the model's files say",
     read_runner},
    {"convert", kOne, "OUTPUT", "auto",
     "`embed` or `classify` makes a model pool in that way; `none` takes it as it is", read_convert},
    {"pooler-config", kOne, "JSON", "",
     "Values that take the place of those in sentence-transformers' files, such as "
     R"(`{"pooling_type": "MEAN", "use_activation": false}`)",
     read_pooler_config, "--override-pooler-config"},
  };
}
// clang-format on

}  // namespace tenon
