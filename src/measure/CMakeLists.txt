outpace_module(measure outpace_build)
