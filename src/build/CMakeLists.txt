outpace_module(build outpace_engine)
