#include "plan/report.h"

#include "models/with_pooling.h"
#include "plan/plan.h"
#include "plan/speculation.h"

namespace tenon {

PlanReport report_plan(const std::filesystem::path& folder, const EngineOptions& options) {
  const Config config = Config::read(folder, options.hf_overrides, options.linked_models);
  return try_plan(with_draft_head(with_pooling(read_model(config), config, folder, options.pooling), folder,
                                  options),
                  options, this_host(), read_draft(options))
      .report;
}

}  // namespace tenon
