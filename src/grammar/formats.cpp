#include "grammar/formats.h"

#include <fmt/core.h>

#include <map>

namespace tenon::grammar {
namespace {

std::string date() {
  const std::string year = R"(([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9]))";
  const std::string by_four = "(0[48]|[2468][048]|[13579][26])";
  const std::string days =
      R"((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)";
  return fmt::format(R"(({0}-({1})|(\d\d{2}|{2}00)-02-29))", year, days, by_four);
}

std::string ipv4() { return R"(((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)\.){3}(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))"; }

// Eight groups, of which :: stands for at least one, and the last two may be an IPv4 address.
std::string ipv6() {
  const std::string group = "[0-9a-fA-F]{1,4}";
  const auto groups = [&](int most, bool ends) {
    const std::string hexadecimal = most < 1 ? "" : fmt::format("({0}:){{0,{1}}}{0}", group, most - 1);
    return fmt::format("({}{})?", hexadecimal,
                       ends && most >= 2 ? fmt::format("|({}:){{0,{}}}{}", group, most - 2, ipv4()) : "");
  };
  std::string regex = fmt::format("({0}:){{6}}({0}:{0}|{1})", group, ipv4());
  for (int before = 0; before < 8; ++before)
    regex += fmt::format("|{}::{}", groups(before, false), groups(7 - before, true));
  return "(" + regex + ")";
}

std::string duration() {
  const std::string time = R"(T(\d+H(\d+M)?(\d+S)?|\d+M(\d+S)?|\d+S))";
  return fmt::format(R"(P((\d+Y(\d+M)?(\d+D)?|\d+M(\d+D)?|\d+D)({0})?|{0}|\d+W))", time);
}

// As RFC 3986 has them. `more` is what a character class gains for an IRI.
std::string uri(std::string_view more, bool may_be_relative) {
  const auto one_of = [&](std::string_view others) {
    return fmt::format(R"(([\w\-.~!$&'()*+,;={}{}]|%[0-9a-fA-F]{{2}}))", others, more);
  };
  const std::string path = fmt::format("(/{}*)*", one_of(":@"));
  const std::string rooted = fmt::format(R"(//({}*@)?(\[{}\]|{}*)(:\d*)?{}|(/({}+{})?)?)", one_of(":"),
                                         ipv6(), one_of(""), path, one_of(":@"), path);
  const std::string absolute = fmt::format("[a-zA-Z][a-zA-Z0-9+.-]*:({}|{}+{})", rooted, one_of(":@"), path);
  const std::string relative = may_be_relative ? fmt::format("|{}|{}+{}", rooted, one_of("@"), path) : "";
  return fmt::format(R"(({0}{1})(\?{2}*)?(#{2}*)?)", absolute, relative, one_of(":@/?"));
}

std::string uri_template() {
  const std::string character = R"((\w|%[0-9a-fA-F]{2}))";
  const std::string variable = fmt::format(R"({0}(\.?{0})*(:[1-9]\d{{0,3}}|\*)?)", character);
  return fmt::format(R"(([!#$&(-;=?-\[\]_a-z~]|%[0-9a-fA-F]{{2}}|\{{[+#./;?&]?{0}(,{0})*\}})*)", variable);
}

std::string uuid(std::string_view version = "[0-9a-fA-F]", std::string_view variant = "[0-9a-fA-F]") {
  return fmt::format("{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-{2}{0}{{3}}-{0}{{12}}", "[0-9a-fA-F]", version, variant);
}

std::string base64(std::string_view last_two) {
  return fmt::format("({0}{{4}})*({0}{{2}}==|{0}{{3}}=)?", fmt::format("[A-Za-z0-9{}]", last_two));
}

std::map<std::string, std::string, std::less<>> all_formats() {
  const std::string time = R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  const std::string label = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?";
  const std::string atom = R"([\w!#$%&'*+/=?^`{|}~-]+)";
  const std::string pointer = "(/([^/~]|~[01])*)*";
  const std::string international = R"(\u00a0-\ud7ff\uf900-\ufdcf\U00010000-\U0001fffd)";
  std::map<std::string, std::string, std::less<>> formats{
      {"date", date()},
      {"time", time},
      {"date-time", date() + "T" + time},
      {"duration", duration()},
      {"email", fmt::format(R"({0}(\.{0})*@{1}(\.{1})+)", atom, label)},
      {"hostname", fmt::format(R"({0}(\.{0})*)", label)},
      {"ipv4", ipv4()},
      {"ipv6", ipv6()},
      {"ipvanyaddress", fmt::format("{}|{}", ipv4(), ipv6())},
      {"uri", uri("", false)},
      {"uri-reference", uri("", true)},
      {"iri", uri(international, false)},
      {"iri-reference", uri(international, true)},
      {"uri-template", uri_template()},
      {"json-pointer", pointer},
      {"relative-json-pointer", fmt::format(R"((0|[1-9]\d*)(#|{}))", pointer)},
      {"uuid", uuid()},
      {"base64", base64("+/")},
      {"base64url", base64("_-")},
  };
  for (const std::string version : {"1", "3", "4", "5", "6", "7", "8"})
    formats["uuid" + version] = uuid(version, "[89abAB]");
  return formats;
}

}  // namespace

std::optional<std::string> regex_of_format(std::string_view format) {
  static const auto kFormats = all_formats();
  const auto found = kFormats.find(format);
  return found != kFormats.end() ? std::optional(found->second) : std::nullopt;
}

}  // namespace tenon::grammar
