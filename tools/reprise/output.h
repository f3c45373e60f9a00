// Results go to stdout. Progress, notes and errors go to stderr.
#ifndef REPRISE_TOOLS_REPRISE_OUTPUT_H_
#define REPRISE_TOOLS_REPRISE_OUTPUT_H_

#include <nlohmann/json.hpp>
#include <string>

#include "reprise/decode/hub.h"
#include "reprise/graph_cache.h"
#include "reprise/status.h"

namespace reprise::tool {

// Writes and flushes stdout.
absl::Status Print(absl::string_view text);
absl::Status PrintJson(const nlohmann::json& value);

// One line on stderr, whatever `message` holds.
void PrintNote(absl::string_view message);

// A bar on a terminal, and otherwise a line at each tenth of a file.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();  // Ends the line of a download that failed.

  void Show(const decode::DownloadProgress& progress);

 private:
  bool line_is_open_ = false;
  int logged_tenths_ = 0;
};

// Whether passes were replayed, in a few words.
std::string DescribeGraphs(const GraphCacheStats& stats);
nlohmann::json GraphsAsJson(const GraphCacheStats& stats);

}  // namespace reprise::tool

#endif  // REPRISE_TOOLS_REPRISE_OUTPUT_H_
