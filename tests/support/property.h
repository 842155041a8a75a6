#pragma once

#include <gtest/gtest.h>
#include <rapidcheck.h>
#include <rapidcheck/detail/TestListenerAdapter.h>

#include <sstream>

namespace tenon::testing {

// Inside a property: any number from `least` to `most`.
inline int pick(int least, int most) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(least, most + 1));
}

// Tries a property on the same `cases` every time, and reports the smallest that fails.
template <typename Property>
void check_property(int cases, const Property& property) {
  rc::detail::TestListenerAdapter quiet;
  const auto result = rc::detail::checkTestable(
      property, rc::detail::TestMetadata{}, rc::detail::TestParams{.seed = 1, .maxSuccess = cases}, quiet);
  std::ostringstream report;
  rc::detail::printResultMessage(result, report);
  EXPECT_TRUE(result.template is<rc::detail::SuccessResult>()) << report.str();
}

}  // namespace tenon::testing
