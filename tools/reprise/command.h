// The subcommands of the reprise tool.
#ifndef REPRISE_TOOLS_REPRISE_COMMAND_H_
#define REPRISE_TOOLS_REPRISE_COMMAND_H_

#include <CLI/CLI.hpp>
#include <functional>
#include <memory>

#include "reprise/status.h"

namespace reprise::tool {

struct Command {
  const CLI::App* parser;
  std::function<absl::Status()> run;  // Called after parsing, if this command was the one named.
};

// A command from a struct of flags, whose AddTo binds its members, and the function that runs it.
template <class Flags>
Command AddCommand(CLI::App& app, const char* name, const char* description,
                   absl::Status (*run)(const Flags&)) {
  const auto flags = std::make_shared<Flags>();
  CLI::App* parser = app.add_subcommand(name, description);
  flags->AddTo(*parser);
  parser->add_flag("--json", flags->json, "Print the result as one line of JSON");
  return {parser, [flags, run] { return run(*flags); }};
}

Command AddDoctor(CLI::App& app);
Command AddGenerate(CLI::App& app);
Command AddPerplexity(CLI::App& app);
Command AddBench(CLI::App& app);

}  // namespace reprise::tool

#endif  // REPRISE_TOOLS_REPRISE_COMMAND_H_
