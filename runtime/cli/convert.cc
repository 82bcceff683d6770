// graphrun convert
#include "graphrun/graph/graph_file.h"
#include "graphrun/runtime/cli/commands.h"

namespace gr::cli {

void DeclareConvert(Flags& flags, Options& options) {
  flags.Argument("IN", options.file, "A .pbtxt or .pb file");
  flags.Argument("OUT", options.out, "The file to write; its ending picks the form");
}

void ConvertCommand(const Options& options) { Save(LoadModel(options).graph, options.out); }

}  // namespace gr::cli
