#include "text_flags.h"

#include "absl/strings/str_split.h"
#include "flags.h"
#include "text_file.h"

namespace reprise::tool {
namespace {

std::optional<std::vector<int32_t>> ParseIds(const std::string& text) {
  std::vector<int32_t> ids;
  for (const absl::string_view id : absl::StrSplit(text, ',')) {
    if (!absl::SimpleAtoi(id, &ids.emplace_back())) return std::nullopt;
  }
  return ids;
}

}  // namespace

CLI::App* TextFlags::AddTo(CLI::App& app, const char* text_flag, const char* file_flag) {
  CLI::App* group = app.add_option_group("Input");
  group->set_help_flag();
  group->add_option(text_flag, text_, "The text itself");
  group
      ->add_option_function<std::string>(
          file_flag, [this](const std::string& path) { path_ = path; },
          "A UTF-8 file that holds the text; - is standard input")
      ->type_name("FILE");
  ids_flag_ = AddParsed(*group, "--prompt-ids", ids_, "Token ids, which need no tokenizer",
                        "token ids with commas between them", ParseIds)
                  ->type_name("1,2,3");
  group->require_option(1);
  return group;
}

absl::StatusOr<Prompt> TextFlags::Read(size_t max_file_bytes) const {
  if (!ids_.empty()) return Prompt{ids_};
  if (!path_) return Prompt{text_};
  REPRISE_ASSIGN_OR_RETURN(std::string text, ReadTextFile(*path_, max_file_bytes));
  Prompt prompt{std::move(text)};
  if (*path_ != "-") prompt.file = *path_;
  return prompt;
}

}  // namespace reprise::tool
