#include "cli/commands.h"

int main(int argc, char** argv) { return sednn::cli::Main(argc, argv); }
