outpace_module(verify outpace_build)
