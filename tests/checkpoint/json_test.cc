#include "decode/checkpoint/json.h"

#include "checkpoint/scratch_folder.h"
#include "support/test_support.h"

namespace reprise::decode {
namespace {

using test::ScratchFolder;
using test::ValueOf;

TEST(JsonFile, ReadsAByteOrderMarkAndCrlf) {
  const ScratchFolder folder;
  const std::string path =
      folder.Write("a.json", "\xEF\xBB\xBF{\r\n \"a\": [1, {\"b\": 2.5}]\r\n}\r\n");
  EXPECT_EQ(ValueOf(ReadJsonFile(path)).dump(), R"({"a":[1,{"b":2.5}]})");
}

TEST(JsonFile, ErrorsNameTheFileAndTheCause) {
  const std::pair<std::string, std::string> cases[] = {
      {"", "invalid JSON at line 1, column 1: the text ends too early"},
      {"{\"a\": 1,\n \"b\" 2}", "invalid JSON at line 2, column 6: unexpected number"},
      {"{\"a\": 1e999}", "invalid JSON at line 1, column 11: number overflow"},
      {"{\"a\": \"\xFF\"}", "invalid JSON at line 1, column 8: invalid string: ill-formed UTF-8"},
      {std::string("{}\0{}", 5), "invalid JSON at line 1, column 3: there is a zero byte"},
      {"{\n // A note\n}", "invalid JSON at line 2, column 2: JSON has no comments"},
      {"```json\n{}\n```", "invalid JSON at line 1, column 1: this is a Markdown fence"},
      {"{\"a\": 1,\n}", "invalid JSON at line 2, column 1: JSON allows no comma after the last"},
      {"\xFF\xFE{", "the text is UTF-16"},
      {"[1]", "expected a JSON object, not [1]"},
      {std::string(1 << 20, '['), "JSON is nested more than 64 levels deep"},
      {"version https://git-lfs.github.com/spec/v1\n", "this is a Git LFS pointer"},
  };
  const ScratchFolder folder;
  for (const auto& [text, message] : cases) {
    EXPECT_ERROR(ReadJsonFile(folder.Write("a.json", text)), Code::kBadFile, "a.json: " + message);
  }
  EXPECT_ERROR(ReadJsonFile(folder / "absent.json"), Code::kNotFound, "absent.json");
  EXPECT_ERROR(ReadJsonFile(folder.path()), Code::kBadFile, "not a regular file");
  EXPECT_ERROR(ReadFile(folder.Write("long", "12345"), 4), Code::kBadFile, "limit of 4 bytes");
}

TEST(JsonFiles, NonFiniteNumbersAreAnErrorOnlyWhereRead) {
  const ScratchFolder folder;
  const Json json = ValueOf(ReadJsonFile(folder.Write(
      "a.json", R"({"limit": [-Infinity, Infinity], "text": "\"NaN\\", "loss": NaN, "size": 3})")));
  EXPECT_EQ(ValueOf(RequiredField<int>(json, "size")), 3);
  EXPECT_EQ(ValueOf(RequiredField<std::string>(json, "text")), "\"NaN\\");
  EXPECT_ERROR(RequiredField<float>(json, "loss"), Code::kBadFile, "a number, not nan");
  EXPECT_ERROR(RequiredField<std::vector<double>>(json, "limit"), Code::kBadFile, "not -inf");
  EXPECT_ERROR(RequiredField<std::string>(json, "loss"), Code::kBadFile, "a string, not nan");
  EXPECT_ERROR(RequiredField<std::vector<int>>(json, "limit"), Code::kBadFile, "not -inf");
  EXPECT_ERROR(ReadJsonFile(folder.Write("a.json", R"({"a": NaN, "b" 3})")), Code::kBadFile,
               "column 16");
  for (const char* text : {R"({"a": 1NaN})", R"({"a": NaN1})"}) {
    EXPECT_ERROR(ReadJsonFile(folder.Write("a.json", text)), Code::kBadFile, "invalid JSON");
  }
  EXPECT_ERROR(ParseJson("{\"a\": NaN}"), Code::kBadFile, "column 7: JSON has no Infinity or NaN");
}

TEST(JsonMessages, QuoteOnOneLineAndStayValidUtf8) {
  EXPECT_EQ(Quoted("caf\u00E9\n\xFF"), "\"caf\u00E9\\n\uFFFD\"");
  const std::string start(198, 'a');
  EXPECT_EQ(Quoted(start + "\u00E9\u00E9"), "\"" + start + "...");
}

TEST(JsonSinks, TheirErrorYieldsToACut) {
  const JsonSink sink = {{"a"}, [](const std::string&, const Json& value) {
                           return Error(Code::kBadFile, "refused ", value.dump());
                         }};
  EXPECT_ERROR(ParseJson(R"({"a": [12, 3]})", {sink}), Code::kBadFile, "refused 12");
  EXPECT_ERROR(ParseJson(R"({"a": [1)", {sink}), Code::kBadFile, "cut off");
}

TEST(JsonSinks, TakeOnlyTheirOwnContainer) {
  std::string taken;
  const JsonSink sink = {{"a", "b"}, [&](const std::string& key, const Json& value) {
                           taken += key + value.dump();
                           return absl::OkStatus();
                         }};
  const Json rest = ValueOf(ParseJson(R"({"a": {"b": {"x": 1, "y": [2]}}, "b": [3]})", {sink}));
  EXPECT_EQ(taken, "x1y[2]");
  EXPECT_EQ(rest.dump(), R"({"a":{"b":{}},"b":[3]})");
}

TEST(JsonSinks, AMemberCountsAsOneValue) {
  const JsonSink sink = {{}, [](const std::string&, const Json&) { return absl::OkStatus(); }};
  std::string text = "[";
  for (size_t member = 2; member < kMaxJsonValues; ++member) text += member < 99 ? "[1,2]," : "0,";
  EXPECT_OK(ParseJson(text + "0]", {sink}));
  EXPECT_ERROR(ParseJson(text + "0,0]", {sink}), Code::kBadFile, "limit of 2097152 values");
}

TEST(JsonFields, ConvertAndTreatNullAsAbsent) {
  const Json json = ValueOf(ParseJson(R"({"n": 4096.0, "ids": [1, 2], "none": null})"));
  EXPECT_EQ(ValueOf(RequiredField<int>(json, "n")), 4096);
  EXPECT_EQ(ValueOf(RequiredField<std::vector<int>>(json, "ids")), std::vector<int>({1, 2}));
  EXPECT_EQ(ValueOf(FieldOr(json, "none", 7)), 7);
  EXPECT_EQ(ValueOf(OptionalField<bool>(json, "other")), std::nullopt);
  EXPECT_ERROR(RequiredField<int>(json, "none"), Code::kBadFile, "\"none\" is missing");
}

TEST(JsonFields, ErrorsNameTheKey) {
  const Json json = ValueOf(ParseJson(
      R"({"half": 0.5, "wide": 4294967296, "huge": 9223372036854775808, "far": 1e300, "l": [1, "x"]})"));
  EXPECT_ERROR(FieldOr(json, "half", 0), Code::kBadFile,
               "\"half\" must be a whole number, not 0.5");
  EXPECT_ERROR(RequiredField<bool>(json, "half"), Code::kBadFile, "true or false");
  EXPECT_ERROR(RequiredField<const Json*>(json, "l"), Code::kBadFile, "\"l\" must be an object");
  EXPECT_ERROR(RequiredField<int>(json, "wide"), Code::kBadFile, "32 bits");
  EXPECT_ERROR(RequiredField<int64_t>(json, "huge"), Code::kBadFile, "64 bits");
  EXPECT_ERROR(RequiredField<int64_t>(json, "far"), Code::kBadFile, "64 bits");
  EXPECT_ERROR(RequiredField<float>(json, "far"), Code::kBadFile, "32 bits");
  EXPECT_ERROR(RequiredField<std::vector<int>>(json, "l"), Code::kBadFile, "\"l[1]\" must be");
}

}  // namespace
}  // namespace reprise::decode
