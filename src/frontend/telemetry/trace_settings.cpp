#include "frontend/telemetry/trace_settings.h"

#include <strings.h>

#include <algorithm>
#include <memory>
#include <sstream>

#include "base/environment.h"
#include "base/error.h"
#include "base/log.h"
#include "base/version.h"
#include "flags/variables.h"
#include "http_client/curl.h"

namespace tenon {
namespace {

using CurlText = std::unique_ptr<char, void (*)(void*)>;

constexpr std::string_view kWayOut =
    "Tenon sends OTLP over HTTP, not gRPC: use the collector's HTTP port, as in --otlp-traces-endpoint "
    "http://HOST:4318/v1/traces";

// No message repeats the endpoint or a header, since either may hold a secret.
std::string url_of(const std::string& endpoint) {
  CurlUrl url;
  if (url.set(CURLUPART_URL, endpoint) != CURLUE_OK || !url.is_http_or_https()) {
    throw UsageError("--otlp-traces-endpoint is not an http:// or https:// URL. {}", kWayOut);
  }
  if (url.part(CURLUPART_PORT) == "4317") log::warning("Port 4317 is usually for gRPC. {}", kWayOut);
  if (url.part(CURLUPART_PATH) == "/") url.set(CURLUPART_PATH, "/v1/traces");
  return url.part(CURLUPART_URL);
}

void check_protocol() {
  for (const char* name : {"OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"}) {
    const std::string protocol = first_variable({name});
    if (protocol == "http/protobuf") return;
    if (!protocol.empty()) {
      throw UsageError("{} is {}, and must be http/protobuf or unset. {}", name, protocol, kWayOut);
    }
  }
}

std::string decoded(std::string text) {
  text.erase(0, text.find_first_not_of(" \t"));
  text.erase(text.find_last_not_of(" \t") + 1);
  int length = 0;
  const CurlText plain(curl_easy_unescape(nullptr, text.c_str(), 0, &length), curl_free);
  return {plain.get(), static_cast<size_t>(length)};
}

// A variable of the form key=value,key=value, in which both are percent-encoded.
std::map<std::string, std::string> pairs_in(const char* name) {
  std::map<std::string, std::string> pairs;
  std::istringstream list(first_variable({name}));
  for (std::string pair; std::getline(list, pair, ',');) {
    const size_t equals = pair.find('=');
    if (equals == std::string::npos || decoded(pair).find_first_of("\r\n") != std::string::npos) {
      throw UsageError("{} must have the form key=value,key=value, with no line breaks", name);
    }
    pairs[decoded(pair.substr(0, equals))] = decoded(pair.substr(equals + 1));
  }
  return pairs;
}

void read_sampler(TraceSettings& settings) {
  constexpr std::string_view kParentBased = "parentbased_";
  const std::string name = first_variable({"OTEL_TRACES_SAMPLER"});
  if (name.empty()) return;
  settings.follows_parent = name.starts_with(kParentBased);
  const std::string rule = name.substr(settings.follows_parent ? kParentBased.size() : 0);
  if (rule == "always_off") {
    settings.sampled_share = 0;
  } else if (rule == "traceidratio") {
    settings.sampled_share = number_variable({"OTEL_TRACES_SAMPLER_ARG"}, 0, 1).value_or(1);
  } else if (rule != "always_on") {
    throw UsageError(
        "OTEL_TRACES_SAMPLER is {}, and must be always_on, always_off or traceidratio, with or without "
        "parentbased_ in front",
        name);
  }
}

std::chrono::milliseconds time_variable(std::initializer_list<const char*> names, double usual) {
  constexpr double kDay = 86'400'000;
  return std::chrono::milliseconds(static_cast<int64_t>(number_variable(names, 1, kDay).value_or(usual)));
}

}  // namespace

std::optional<TraceSettings> read_trace_settings(const std::string& endpoint) {
  if (endpoint.empty()) return std::nullopt;
  if (::strcasecmp(first_variable({"OTEL_SDK_DISABLED"}).c_str(), "true") == 0) {
    log::info("OTEL_SDK_DISABLED is set, so no traces are sent");
    return std::nullopt;
  }
  TraceSettings settings{
      .url = url_of(endpoint),
      .certificate =
          first_variable({"OTEL_EXPORTER_OTLP_TRACES_CERTIFICATE", "OTEL_EXPORTER_OTLP_CERTIFICATE"}),
      .resource = pairs_in("OTEL_RESOURCE_ATTRIBUTES"),
      .timeout = time_variable({"OTEL_BSP_EXPORT_TIMEOUT"}, 10'000),
      .delay = time_variable({"OTEL_BSP_SCHEDULE_DELAY"}, 5'000),
      .queue_size = static_cast<size_t>(number_variable({"OTEL_BSP_MAX_QUEUE_SIZE"}, 1, 1e6).value_or(2048))};
  check_protocol();
  read_sampler(settings);

  auto headers = pairs_in("OTEL_EXPORTER_OTLP_TRACES_HEADERS");
  if (headers.empty()) headers = pairs_in("OTEL_EXPORTER_OTLP_HEADERS");
  for (const auto& [name, value] : headers) settings.headers.push_back(fmt::format("{}: {}", name, value));

  if (std::string service = first_variable({"OTEL_SERVICE_NAME"}); !service.empty()) {
    settings.resource["service.name"] = std::move(service);
  }
  settings.resource.try_emplace("service.name", "tenon");
  settings.resource.try_emplace("service.version", version());
  return settings;
}

}  // namespace tenon
