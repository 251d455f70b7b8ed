outpace_module(region outpace_ir)
outpace_tests(region outpace_region)
