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

constexpr int kFailure = 1;
constexpr int kBadInput = 2;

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
  // Bound directly, an optional would read "" as unset.
  command.add_option_function<std::string>(
      "--cache", [&flags](const std::string& folder) { flags.cache = folder; },
      "Folder of tuning results; \"\" for none");
  command.add_flag("--deterministic", flags.deterministic,
                   "Give the same bits in every run; choose plans by rule");
  command.add_flag("--no-tf32", flags.no_tf32, "Keep f32 products in full f32");
  command.add_flag("--strict", flags.strict,
                   "Refuse a graph that needs a fallback");
  command.add_flag("--strict-numerics", flags.strict_numerics,
                   "Keep a NaN in padding out of every result");
}

int Main(int argc, char** argv) {
  constexpr std::string_view kPresent = "auto, cpu or cuda:N";
  constexpr std::string_view kAny =
      "auto, cpu, cuda:N, a100, h100, h200, b200, or a file from `devices`";
  Flags flags;
  CLI::App app("Compiles, tunes and runs neural network graphs.", "sednn");
  app.require_subcommand(1);

  CLI::App& run =
      *app.add_subcommand("run", "Compile, tune, record and replay");
  AddCompileFlags(run, kPresent, flags);
  run.add_option("--inputs", flags.inputs,
                 "A safetensors file of inputs and weights; may be repeated")
      ->allow_extra_args(false);
  run.add_option("--outputs", flags.output, "A safetensors file to write")
      ->check(NeedsAName);
  run.add_option("--steps", flags.steps,
                 "Replays to make before the outputs are taken")
      ->transform(AsDecimal)
      ->check(CLI::Range(1, INT_MAX))
      ->excludes(run.add_flag("--check", flags.check,
                              "Compare with an independent result"));
  run.add_flag("--json", flags.json, "Print one JSON object");

  CLI::App& explain =
      *app.add_subcommand("explain", "Say who runs each piece, and why");
  AddCompileFlags(explain, kAny, flags);
  explain.add_flag("--dot", flags.dot, "Print the pieces for Graphviz")
      ->excludes(
          explain.add_flag("--json", flags.json, "Print one JSON object"));

  CLI::App& compile = *app.add_subcommand("compile", "Save an executable");
  AddCompileFlags(compile, kAny, flags);
  compile.add_option("-o,--output", flags.output, "The file to write")
      ->required()
      ->check(NeedsAName);

  CLI::App& devices = *app.add_subcommand("devices", "List the devices");
  devices.add_flag("--json", flags.json, "Print one JSON object");
  CLI::Option* save =
      devices
          .add_option("-o,--output", flags.output,
                      "Save a GPU's description, for --device FILE")
          ->check(NeedsAName);
  devices.add_option("--device", flags.device, "The GPU to save")->needs(save);

  CLI::App& ops = *app.add_subcommand("ops", "Describe every op");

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
  if (ops.parsed()) {
    std::cout << OpManual();
    return ExitStatus(absl::OkStatus());
  }
  return ExitStatus(run.parsed()       ? Run(flags)
                    : explain.parsed() ? Explain(flags)
                    : compile.parsed() ? Compile(flags)
                                       : ListDevices(flags));
}

}  // namespace
}  // namespace sednn::cli

int main(int argc, char** argv) try {
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kWarning);
  return sednn::cli::Main(argc, argv);
} catch (const std::exception& error) {
  const bool memory = dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
  std::cerr << "sednn: " << (memory ? "out of host memory" : error.what())
            << "\n";
  return sednn::cli::kFailure;
}
