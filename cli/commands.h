// Each command declares its flags and runs in a file of its own. It writes its result to standard
// output, and throws if it fails.
#pragma once

#include "graphrun/cli/options.h"

namespace gr::cli {

void DeclareTrain(Flags& flags, Options& options);
void TrainCommand(const Options& options);

void DeclareEval(Flags& flags, Options& options);
void EvalCommand(const Options& options);

void DeclareRun(Flags& flags, Options& options);
void RunCommand(const Options& options);

void DeclareBench(Flags& flags, Options& options);
void BenchCommand(const Options& options);

void DeclarePlace(Flags& flags, Options& options);
void PlaceCommand(const Options& options);

void DeclareDevices(Flags& flags, Options& options);
void DevicesCommand(const Options& options);

void DeclareInspect(Flags& flags, Options& options);
void InspectCommand(const Options& options);

void DeclareConvert(Flags& flags, Options& options);
void ConvertCommand(const Options& options);

void DeclareCompletion(Flags& flags, Options& options);
void CompletionCommand(const Options& options);

}  // namespace gr::cli
