#include <algorithm>
#include <iostream>
#include <map>
#include <new>

#include "CLI/CLI.hpp"
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "cli/commands.h"
#include "dnn/io/op_manual.h"
#include "support/spelling.h"
#include "support/status.h"

namespace sednn::cli {
namespace {

int ExitStatus(absl::Status status) {
  if (!std::cout.flush())
    status.Update(absl::DataLossError("cannot write to standard output"));
  if (status.ok()) return 0;
  std::cerr << "sednn: " << status.message() << "\n";
  return absl::IsInvalidArgument(status) ? kBadInput : kFailure;
}

std::string NeedsAName(const std::string& path) {
  return path.empty() ? "needs a file name" : "";
}

// CLI11 would read a leading 0 as octal.
std::string AsDecimal(std::string number) {
  return number.erase(0, std::min(number.find_first_not_of('0'),
                                  std::max<size_t>(number.size(), 1) - 1));
}

// Bound directly, an optional would read "" as unset.
void AddCacheFlag(CLI::App& command, Flags& flags) {
  command.add_option_function<std::string>(
      "--cache", [&flags](const std::string& folder) { flags.cache = folder; },
      "Folder of tuning results; \"\" for none");
}

using Command = absl::Status (*)(const Flags&);

CLI::App& AddCommand(CLI::App& parent, const std::string& name,
                     const std::string& help, Command command,
                     Command& chosen) {
  return *parent.add_subcommand(name, help)->callback([command, &chosen] {
    chosen = command;
  });
}

void AddCacheCommands(CLI::App& app, Flags& flags, Command& chosen) {
  CLI::App& cache = *app.add_subcommand("cache", "Manage tuning results")
                         ->require_subcommand(1);
  AddCommand(cache, "list", "Print every entry", ListCache, chosen)
      .add_flag("--json", flags.json, "Print one JSON object");
  CLI::App& to = AddCommand(cache, "export", "Write all entries to one file",
                            ExportCache, chosen);
  to.add_option("FILE", flags.output, "The file to write")
      ->required()
      ->check(NeedsAName);
  to.add_flag("--text", flags.text, "Write protobuf's text form");
  AddCommand(cache, "import", "Add the entries of such a file", ImportCache,
             chosen)
      .add_option("FILE", flags.imported, "The file to read")
      ->required();
  AddCommand(cache, "prune", "Remove the entries that were used longest ago",
             PruneCache, chosen)
      .add_option("--to", flags.most_bytes,
                  "The size to keep, such as 0 or 200MiB; default 1GiB")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true));
  for (CLI::App* command : cache.get_subcommands({}))
    AddCacheFlag(*command, flags);
}

absl::Status ListOps(const Flags&) {
  std::cout << OpManual();
  return absl::OkStatus();
}

void AddCompileFlags(CLI::App& command, std::string_view devices,
                     Flags& flags) {
  const std::map<std::string, Tuning> efforts = {{"off", Tuning::kOff},
                                                 {"default", Tuning::kDefault},
                                                 {"full", Tuning::kFull}};
  command
      .add_option("GRAPH", flags.graph,
                  "A graph (text, JSON or binary) or a compiled .sednn file")
      ->required();
  command.add_option("--device", flags.device, std::string(devices));
  command
      .add_option_function<std::string>(
          "--tune",
          [&flags, efforts](const std::string& name) {
            flags.tuning = efforts.at(name);
          },
          "How many plans to time")
      ->transform(CLI::IsMember(efforts, CLI::ignore_case));
  command
      .add_option("--size", flags.sizes,
                  "NAME=N for a named size, in place of its example; may be "
                  "repeated")
      ->allow_extra_args(false);
  AddCacheFlag(command, flags);
  command.add_flag(
      "--require-cached", flags.require_cached,
      "Refuse a graph for which anything would be timed or compiled");
  command.add_flag("--deterministic", flags.deterministic,
                   "Give the same bits in every run; choose plans by rule");
  command.add_flag("--no-tf32", flags.no_tf32, "Keep f32 products in full f32");
  command.add_flag("--strict", flags.strict,
                   "Refuse a graph that needs a fallback");
  command.add_flag("--strict-numerics,!--no-strict-numerics",
                   flags.strict_numerics,
                   "Keep a NaN in padding out of every result; the default");
}

int ParseAndRun(int argc, const char* const* argv) {
  constexpr std::string_view kPresent = "auto, cpu or cuda:N";
  constexpr std::string_view kAny =
      "auto, cpu, cuda:N, a100, h100, h200, b200, or a file from `devices`";
  Flags flags;
  Command chosen = nullptr;
  CLI::App app("Compiles, tunes and runs neural network graphs.", "sednn");
  app.require_subcommand(1);

  CLI::App& run =
      AddCommand(app, "run", "Compile, tune, record and replay", Run, chosen);
  AddCompileFlags(run, kPresent, flags);
  run.add_option("--inputs", flags.inputs,
                 "A safetensors file of inputs and weights, or the index.json "
                 "of shards; may be repeated")
      ->allow_extra_args(false);
  run.add_flag("--random-weights", flags.random_weights,
               "Draw the weights that no file of --inputs gives");
  run.add_option("--outputs", flags.output, "A safetensors file to write")
      ->check(NeedsAName);
  run.add_option("--steps", flags.steps,
                 "Replays to make before the outputs are taken")
      ->transform(AsDecimal)
      ->check(CLI::Range(1, INT_MAX))
      ->excludes(run.add_flag("--check", flags.check,
                              "Compare with an independent result"));
  run.add_option("--trace", flags.trace,
                 "A file of the pieces' times to write, for Perfetto")
      ->check(NeedsAName);
  run.add_option("--dump", flags.dump,
                 "A folder for each step's tensors; names the first step that "
                 "gives a NaN")
      ->check(NeedsAName);
  run.add_flag("--json", flags.json, "Print one JSON object");

  CLI::App& explain = AddCommand(
      app, "explain", "Say who runs each piece, and why", Explain, chosen);
  AddCompileFlags(explain, kAny, flags);
  explain.add_flag("--dot", flags.dot, "Print the pieces for Graphviz")
      ->excludes(
          explain.add_flag("--json", flags.json, "Print one JSON object"));

  CLI::App& compile =
      AddCommand(app, "compile", "Save an executable", Compile, chosen);
  AddCompileFlags(compile, kAny, flags);
  compile.add_option("-o,--output", flags.output, "The file to write")
      ->required()
      ->check(NeedsAName);

  CLI::App& devices =
      AddCommand(app, "devices", "List the devices", ListDevices, chosen);
  devices.add_flag("--json", flags.json, "Print one JSON object");
  CLI::Option* save =
      devices
          .add_option("-o,--output", flags.output,
                      "Save a GPU's description, for --device FILE")
          ->check(NeedsAName);
  devices.add_option("--device", flags.device, "The GPU to save")->needs(save);

  AddCacheCommands(app, flags, chosen);
  AddCommand(app, "ops", "Describe every op", ListOps, chosen);

  std::vector<std::string_view> commands;
  for (const CLI::App* command : app.get_subcommands({}))
    commands.push_back(command->get_name());
  if (argc > 1 && argv[1][0] != '-' &&
      std::ranges::count(commands, argv[1]) == 0) {
    return ExitStatus(Invalid("unknown command \"%s\"%s", argv[1],
                              DidYouMean(argv[1], commands)));
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadInput;
  }
  return ExitStatus(chosen(flags));
}

}  // namespace

int Main(int argc, const char* const* argv) try {
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kWarning);
  return ParseAndRun(argc, argv);
} catch (const std::exception& error) {
  const bool memory = dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
  std::cerr << "sednn: " << (memory ? "out of host memory" : error.what())
            << "\n";
  return kFailure;
}

}  // namespace sednn::cli
