#include "plan/report_json.h"

#include <nlohmann/json.hpp>

#include "base/json.h"

namespace tenon {
namespace {

Json json_of(const PlanReport::Rank& rank) {
  Json json;
  json["device"] = rank.device;
  json["role"] = rank.role;
  json["replica"] = rank.replica;
  json["stage"] = rank.stage;
  json["threads"] = rank.threads;
  json["budget_bytes"] = rank.budget_bytes;
  json["weights_bytes"] = rank.weights_bytes;
  json["kv_cache_bytes"] = rank.kv_cache_bytes;
  json["activation_bytes"] = rank.activation_bytes;
  json["encoder_cache_bytes"] = rank.encoder_cache_bytes;
  json["reserve_bytes"] = rank.reserve_bytes;
  json["total_bytes"] = rank.total_bytes;
  json["live_activation_bytes"] = rank.live_activation_bytes;
  json["kv_bytes_per_token"] = rank.kv_bytes_per_token;
  json["process"] = rank.process;
  json["draft_bytes"] = rank.draft_bytes;
  json["adapter_bytes"] = rank.adapter_bytes;
  return json;
}

Json json_of(const PlanReport::Traffic& traffic) {
  Json json;
  json["bytes"] = traffic.bytes;
  json["pcie_seconds"] = traffic.pcie_seconds;
  json["nvlink_seconds"] = traffic.nvlink_seconds;
  json["compute_seconds"] = traffic.compute_seconds;
  return json;
}

Json json_of(const PlanReport::Network& network) {
  Json json;
  json["prompt_bytes"] = network.prompt_bytes;
  json["generated_bytes"] = network.generated_bytes;
  json["exchanges"] = network.exchanges;
  json["seconds"] = network.seconds;
  json["compute_seconds"] = network.compute_seconds;
  return json;
}

Json json_of(const PlanReport::Media& media) {
  Json json;
  json["modality"] = media.modality;
  json["encoder_tp_mode"] = media.mode == EncoderMode::kData ? "data" : "weights";
  json["items_per_prompt"] = media.items_per_prompt;
  json["encoder_cache_pieces"] = media.encoder_cache_pieces;
  json["cross_cache_pieces"] = media.cross_cache_pieces;
  json["pieces_per_pass"] = media.pieces_per_pass;
  if (media.max_piece_tokens > 0) {
    json["max_piece_tokens"] = media.max_piece_tokens;
    json["encoder_cache_tokens"] = media.encoder_cache_tokens;
  }
  return json;
}

Json json_of(const PlanReport::Speculation& speculation) {
  Json draft;
  draft["architecture"] = speculation.architecture;
  draft["quantization"] = std::string(name_of(speculation.quantization));
  draft["weights_bytes"] = speculation.weights_bytes;
  draft["kv_cache_bytes"] = speculation.kv_cache_bytes;
  draft["activation_bytes"] = speculation.activation_bytes;
  Json json;
  json["method"] = speculation.method;
  json["num_speculative_tokens"] = speculation.tokens;
  json["draft"] = speculation.weights_bytes > 0 ? draft : Json();
  return json;
}

Json json_of(const PlanReport::Lora& lora) {
  Json json;
  json["max_loras"] = lora.max_loras;
  json["max_lora_rank"] = lora.max_lora_rank;
  json["max_cpu_loras"] = lora.max_cpu_loras;
  json["host_bytes"] = lora.host_bytes;
  return json;
}

Json json_of(const PlanReport::Suggestion& suggestion) {
  Json json;
  json["flags"] = suggestion.flags;
  json["reason"] = suggestion.reason;
  return json;
}

Json json_of(const KernelReport& report) {
  Json json;
  json["gpu"] = report.gpu;
  json["seconds"] = report.seconds;
  json["complete"] = report.complete;
  json["early_launches"] = report.early_launches;
  json["dropped"] = report.dropped;
  json["choices"] = Json::array();
  for (const auto& [work, rows, kernel, seconds] : report.choices)
    json["choices"].push_back({{"work", work}, {"rows", rows}, {"kernel", kernel}, {"seconds", seconds}});
  return json;
}

template <typename Item>
Json json_of(const std::vector<Item>& items) {
  Json json = Json::array();
  for (const Item& item : items) json.push_back(json_of(item));
  return json;
}

}  // namespace

std::string plan_as_json(const PlanReport& report) {
  Json json;
  json["fits"] = report.fits;
  json["problem"] = report.fits ? Json() : Json(report.problem);
  json["architecture"] = report.architecture;
  json["dtype"] = std::string(name_of(report.dtype));
  json["kv_cache_dtype"] = std::string(name_of(report.kv_cache_dtype));
  json["quantization"] = std::string(name_of(report.quantization));
  json["fp8_inputs"] = report.fp8_inputs;
  json["tensor_parallel_size"] = report.tensor_parallel_size;
  json["pipeline_parallel_size"] = report.pipeline_parallel_size;
  json["data_parallel_size"] = report.data_parallel_size;
  json["max_model_len"] = report.max_model_len;
  json["max_num_batched_tokens"] = report.max_num_batched_tokens;
  json["kv_cache_tokens"] = report.kv_cache_tokens;
  json["recurrent_state"] =
      report.state ? Json{{"bytes", report.state->bytes}, {"sequences", report.state->sequences}} : Json();
  json["pooling"] = report.pooling ? Json{{"method", report.pooling->method},
                                          {"task", report.pooling->classifies ? "classify" : "embed"},
                                          {"width", report.pooling->width}}
                                   : Json();
  json["host_bytes"] = report.host_bytes;
  json["ranks"] = json_of(report.ranks);
  json["media"] = report.media ? json_of(*report.media) : Json();
  json["speculation"] = report.speculation ? json_of(*report.speculation) : Json();
  json["lora"] = report.lora ? json_of(*report.lora) : Json();
  json["traffic_per_token"] = json_of(report.traffic);
  json["hosts"] = report.hosts;
  json["network_per_token"] = report.network ? json_of(*report.network) : Json();
  json["kernels"] = json_of(report.kernels);
  json["notes"] = report.notes;
  json["suggestions"] = json_of(report.suggestions);
  return json.dump(2);
}

}  // namespace tenon
