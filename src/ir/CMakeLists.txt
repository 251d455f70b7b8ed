outpace_module(ir outpace_base)
outpace_tests(ir outpace_ir outpace_reference)
