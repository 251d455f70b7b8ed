#pragma once

#include <memory>

#include "cpu/program.h"

namespace outpace::cpu {

// Fails with a device error that gives the size needed if the machine has too little memory.
std::unique_ptr<Context> context_for(const CpuProgram& program, Workspace& workspace);

}  // namespace outpace::cpu
