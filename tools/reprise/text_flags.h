// A command's input text: given directly, in a file, or as token ids.
#ifndef REPRISE_TOOLS_REPRISE_TEXT_FLAGS_H_
#define REPRISE_TOOLS_REPRISE_TEXT_FLAGS_H_

#include <CLI/CLI.hpp>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "reprise/decode/tokenizer.h"

namespace reprise::tool {

class TextFlags {
 public:
  // Exactly one of the two named flags and --prompt-ids must be given.
  void AddTo(CLI::App& app, const char* text_flag, const char* file_flag);

  // Reads the file, if there is one, so that a wrong path fails before a download.
  absl::StatusOr<TextFlags> WithFileRead() const;

  bool has_ids() const { return !ids_.empty(); }
  // After WithFileRead. `tokenizer` may have failed to load if has_ids().
  absl::StatusOr<std::vector<int32_t>> Ids(
      const absl::StatusOr<decode::Tokenizer>& tokenizer) const;

 private:
  std::string text_;
  std::optional<std::string> path_;
  std::vector<int32_t> ids_;
};

}  // namespace reprise::tool

#endif  // REPRISE_TOOLS_REPRISE_TEXT_FLAGS_H_
