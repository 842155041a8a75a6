#include "server/json_writer.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <random>

namespace tenon {
namespace {

TEST(JsonWriter, SeparatesValuesAcrossPieces) {
  JsonWriter json;
  json.begin_object().member("a", 1).key("b").begin_array().value(nullptr).begin_object().end_object();
  EXPECT_EQ(json.take(), R"({"a":1,"b":[null,{})");
  EXPECT_EQ(json.value("c").end_array().end_object().take(), R"(,"c"]})");
}

TEST(JsonWriter, EscapesControlsQuotesAndEveryLineBreak) {
  const std::string text = std::string(1, '\0') + "\x1f\n\"\\é\u0085\u2028\u2029…";
  EXPECT_EQ(JsonWriter().value(text).take(), R"("\u0000\u001f\n\"\\é\u0085\u2028\u2029…")");
}

TEST(JsonWriter, KeepsTheSignOfZeroAndWritesNoInfinity) {
  EXPECT_EQ(JsonWriter().value(-0.0F).value(2.0F).value(INFINITY).value(NAN).take(), "-0.0,2.0,null,null");
}

TEST(JsonWriter, FloatsReadBackExactly) {
  std::mt19937 random(1);
  for (int i = 0; i < 20000; ++i) {
    const auto number = std::bit_cast<float>(static_cast<uint32_t>(random()));
    if (!std::isfinite(number)) continue;
    ASSERT_EQ(std::stod(JsonWriter().value(number).take()), double{number});
  }
}

}  // namespace
}  // namespace tenon
