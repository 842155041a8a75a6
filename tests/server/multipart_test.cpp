#include "server/multipart.h"

#include <gtest/gtest.h>

#include <string>

#include "base/error.h"
#include "base/random.h"

namespace tenon {
namespace {

constexpr std::string_view kType = "multipart/form-data; boundary=b";

std::string part(std::string_view name, std::string_view content) {
  return fmt::format("--b\r\nContent-Disposition: form-data; name=\"{}\"\r\n\r\n{}\r\n", name, content);
}

std::string parsed(std::string_view body, std::string_view content_type = kType) {
  std::string text;
  for (const FormPart& found : parse_multipart(content_type, body))
    text += fmt::format("[{}={}]", found.name, found.content);
  return text;
}

TEST(Multipart, KeepsContentThatResemblesFraming) {
  const std::string content("\r\n\0--b\r\n\r\n--\n--b\r\n", 18);
  EXPECT_EQ(parsed(part("a", content) + part("b", "") + "--b--\r\n"), "[a=" + content + "][b=]");
}

TEST(Multipart, ReadsWhatOtherClientsWrite) {
  EXPECT_EQ(
      parsed(
          "preamble\r\n--a;b \t\r\nContent-Type: audio/wav\r\n"
          "content-disposition:form-data; filename=\"x\\\"; name=y\"; NAME=file\r\n\r\nsound\r\n"
          "--a;b\r\nContent-Disposition: form-data; name=\"empty\"; filename=\"C:\\\"\r\n\r\n--a;b--epilogue",
          "Multipart/Form-Data ; charset=utf-8; Boundary=\"a;b\""),
      "[file=sound][empty=]");
}

TEST(Multipart, RefusesWhatIsMalformed) {
  for (const std::string_view type : {"", "text/plain; boundary=b", "multipart/form-data; boundary=\"\""}) {
    EXPECT_THROW(parsed("--b--", type), RequestError) << type;
  }
  for (const std::string_view body :
       {"--c--", "--bb\r\n--b--", "--b\r\n\r\nx\r\n--b--", "--b\r\nno colon\r\n\r\n\r\n--b--",
        "--b\r\nContent-Disposition: form-data; filename=a\r\n\r\nx\r\n--b--"}) {
    EXPECT_THROW(parsed(body), RequestError) << body;
  }
  const std::string whole = part("a", "1") + part("b", "2") + "--b--";
  for (size_t size = 0; size < whole.size(); ++size)
    EXPECT_THROW(parsed(whole.substr(0, size)), RequestError) << size;
}

TEST(Multipart, LimitsTheParts) {
  std::string body;
  for (size_t i = 0; i < kMaxFormParts; ++i) body += part("a", std::to_string(i));
  const std::string full = body + "--b--";
  EXPECT_EQ(form_value(parse_multipart(kType, full), "a"), std::to_string(kMaxFormParts - 1));
  EXPECT_THROW(parsed(part("a", "") + full), RequestError);
}

TEST(Multipart, DamageGivesAnErrorOrOrderedViewsOfTheBody) {
  constexpr std::string_view kBytes = "\r\n-b\";=\\: ";
  int accepted = 0;
  for (uint64_t seed = 0; seed < 3000; ++seed) {
    std::string body = part("a", "some content") + part("file", "\r\n--") + "--b--";
    for (uint64_t i = 0; i < 6; i += 2) {
      body[random_at(seed, i) % body.size()] = kBytes[random_at(seed, i + 1) % kBytes.size()];
    }
    try {
      const char* done = body.data();
      for (const FormPart& found : parse_multipart(kType, body)) {
        ASSERT_TRUE(done <= found.name.begin() && found.name.end() <= found.content.begin());
        done = found.content.end();
      }
      ASSERT_TRUE(done <= body.data() + body.size());
      ++accepted;
    } catch (const RequestError&) {
      continue;
    }
  }
  EXPECT_GT(accepted, 10);
}

}  // namespace
}  // namespace tenon
