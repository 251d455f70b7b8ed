#include <outpace/outpace.h>

int main(int argc, char** argv) { return outpace_command_line(argc, argv); }
